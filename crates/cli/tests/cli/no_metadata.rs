//! Under `--no-metadata`, nothing new in a run's folder holds a prompt, and the run names what still does.

use walkdir::WalkDir;

use crate::support::{Sandbox, native, words};

const QUICK: &str = "--model demo --size 16x16 --steps 1 --cfg 1 -o out";

/// The files of `out` that have the word in their names or their bytes.
fn telling(sandbox: &Sandbox) -> Vec<String> {
    let files = WalkDir::new(sandbox.path("out")).sort_by_file_name().into_iter().map(Result::unwrap);
    let names = files.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
        let (name, bytes) = (entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
        (name.contains("secret") || String::from_utf8_lossy(&bytes).contains("secret")).then(|| name.to_owned())
    });
    names.collect()
}

#[test]
fn a_batch_keeps_its_prompts_out_of_names_and_pages() {
    let sandbox = Sandbox::new();
    sandbox.write("p.txt", "secret --negative secrets\nsecret two --output inner/");
    sandbox.configure("no-metadata = true");
    let said = sandbox.run(&words(&format!("batch p.txt {QUICK}"))).1;
    assert!(telling(&sandbox).is_empty() && !said.contains("prompts remain"), "{said}");
    assert_eq!(sandbox.table("out/index.csv").len(), 2);
    assert!(sandbox.run(&words(&format!("batch p.txt {QUICK} --overwrite"))).1.contains("0 made, 2 already there"));
}

#[test]
fn a_batch_names_the_earlier_pictures_that_hold_prompts() {
    let sandbox = Sandbox::new();
    sandbox.write("p.txt", "secret --seed 1");
    let (earlier, _) = sandbox.run(&words(&format!("batch p.txt {QUICK}")));
    let said = sandbox.run(&words(&format!("batch p.txt {QUICK} --no-metadata"))).1;
    assert!(said.contains(&format!("1 earlier picture, such as {}", earlier.trim())), "{said}");
    assert_eq!(telling(&sandbox), [&earlier.trim()["out/".len()..]]);
}

#[test]
fn a_sweep_numbers_its_prompts_and_goes_on_without_them() {
    let sandbox = Sandbox::new();
    let axes = "--vary negative=secret --vary negative=secrets --replace secret --with secretly --rows negative --columns prompt";
    let said =
        sandbox.run(&words(&format!("sweep 'secret one' --vary 'prompt=secret two' {axes} {QUICK} --no-metadata"))).1;
    assert!(said.contains(&native("out/.animaflow/sweep.json")) && said.contains("plan.json"), "{said}");
    assert!(sandbox.run(&words("sweep -o out --seed 2")).1.contains("8 made"));
    assert_eq!(telling(&sandbox), ["plan.json", "sweep.json"]);
    let last = sandbox.table("out/results.csv").pop().unwrap();
    assert_eq!(["prompt", "negative", "phrase"].map(|name| last[name].as_str()), ["2"; 3]);
}
