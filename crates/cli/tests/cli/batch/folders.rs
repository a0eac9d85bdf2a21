//! `batch DIR` and `--captions`.

use image::{Rgb, RgbImage};

use crate::support::{Sandbox, words};

const BATCH: &str = "batch set --model demo --steps 2 --captions";

fn with_a_training_set() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("set/wide.txt", "\u{feff}a {red|blue} star\r\n");
    sandbox.write("set/more/tall.v2.txt", "a green heart");
    RgbImage::from_pixel(64, 16, Rgb([200, 0, 0])).save(sandbox.path("set/wide.png")).unwrap();
    RgbImage::from_pixel(24, 48, Rgb([0, 200, 0])).save(sandbox.path("set/more/tall.v2.jpg")).unwrap();
    sandbox
}

#[test]
fn each_picture_is_redrawn_under_its_own_name_and_at_its_own_shape() {
    let sandbox = with_a_training_set();
    sandbox.configure("size = '32x32'");
    sandbox.run(&words(&format!("{BATCH} -o set/new --seed 1")));
    assert_eq!(sandbox.pixels("set/new/more/tall.v2.png").dimensions(), (24, 48));
    assert_eq!(sandbox.read("set/new/wide.txt"), "a {red|blue} star");
    sandbox.run(&words(
        "generate 'a {red|blue} star' --wildcards off --image set/wide.png --model demo --steps 2 --seed 1 -o alone.png",
    ));
    assert!(sandbox.pixels("set/new/wide.png") == sandbox.pixels("alone.png"));

    // The results are no sources, and an edited caption stays.
    sandbox.write("set/new/wide.txt", "mine");
    std::fs::remove_file(sandbox.path("set/new/more/tall.v2.txt")).unwrap();
    assert!(sandbox.run(&words(&format!("{BATCH} -o set/new --seed 1"))).1.contains("0 made, 2 already there"));
    assert_eq!([sandbox.read("set/new/wide.txt"), sandbox.read("set/new/more/tall.v2.txt")], ["mine", "a green heart"]);
}

#[test]
fn a_size_gives_the_area() {
    let sandbox = with_a_training_set();
    sandbox.run(&words(&format!("{BATCH} -o new --size 64x64")));
    assert_eq!(sandbox.pixels("new/wide.png").dimensions(), (128, 32));
}

#[test]
fn a_source_is_never_replaced_and_a_mistake_names_its_picture() {
    let sandbox = with_a_training_set();
    assert!(sandbox.refuse(&words(&format!("{BATCH} -o ./set/ --overwrite")), 2).contains("give -o another folder"));
    std::fs::remove_file(sandbox.path("set/wide.txt")).unwrap();
    assert!(sandbox.refuse(&words(&format!("{BATCH} -o new")), 2).contains("wide.png: it has no caption"));

    sandbox.write("p.txt", "red --output p");
    sandbox.run(&words("batch p.txt -o . --model demo --size 16x16 --steps 1 --captions --overwrite"));
    assert_eq!(sandbox.read("p.txt"), "red --output p");
}
