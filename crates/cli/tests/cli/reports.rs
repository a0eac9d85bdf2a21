//! What a sweep's tables and pages say of a run, and which files they replace.

use std::fs;

use crate::support::{Sandbox, words};

/// Runs a sweep into `s`, and gives its messages.
fn sweep(sandbox: &Sandbox, rest: &str) -> String {
    sandbox.run(&words(&format!("sweep --model demo --size 16x16 --cfg 1 -o s {rest}"))).1
}

fn column(sandbox: &Sandbox, table: &str, name: &str) -> Vec<String> {
    sandbox.table(&format!("s/{table}.csv")).into_iter().map(|row| row[name].clone()).collect()
}

#[test]
fn edited_results_and_files_named_like_ours_are_kept() {
    let sandbox = Sandbox::new();
    let theirs = ["s/report.html", "s/sheet-2-negative-b.png", "s/sheet-3-negative-c.png", "s/results.csv"];
    theirs[..2].iter().for_each(|name| sandbox.write(name, "mine"));
    let negatives = "--vary negative=a --vary negative=b --vary negative=c";
    sweep(
        &sandbox,
        &format!("red --steps 1 --seed 1,2 --shift 1,2 --reference none {negatives} --rows seed --columns shift"),
    );
    theirs[2..].iter().for_each(|name| sandbox.write(name, "mine"));
    assert!(sandbox.path("s/sheet-2-negative-b-2.png").exists());

    let said = sweep(&sandbox, "red --steps 1 --seed 1");
    assert!(said.contains("results.csv is yours or was edited, so ours is results-2.csv"), "{said}");
    assert_eq!(theirs.map(|name| sandbox.read(name)), ["mine"; 4]);
    assert_eq!(
        (column(&sandbox, "results-2", "seed").len(), sandbox.path("s/sheet-2-negative-b-2.png").exists()),
        (1, false)
    );

    sweep(&sandbox, "--overwrite");
    assert_eq!((column(&sandbox, "results", "seed").len(), sandbox.path("s/results-2.csv").exists()), (1, false));
}

#[test]
fn a_report_needs_only_the_folder() {
    let sandbox = Sandbox::new();
    [1, 2].iter().for_each(|epoch| sandbox.write_lora(&format!("e{epoch}.safetensors"), *epoch as f32 / 50.0));
    sandbox.run(&words("generate red --model demo --size 16x16 --steps 1 -o wanted.png"));
    let flags = "red --steps 1 --vary lora=e1.safetensors --vary lora=e2.safetensors --reference wanted.png";
    sweep(&sandbox, flags);
    let results = sandbox.read("s/results.csv");
    ["e2.safetensors", "wanted.png"].iter().for_each(|name| fs::remove_file(sandbox.path(name)).unwrap());
    for flags in ["", "--rows lora", flags] {
        fs::remove_file(sandbox.path("s/results.csv")).unwrap();
        sweep(&sandbox, &format!("{flags} --report-only"));
        assert_eq!(sandbox.read("s/results.csv"), results);
    }
    let line = sandbox.refuse(&words("sweep -o s"), 2);
    assert!(line.contains("the folder's own sweep") && line.contains("e2.safetensors"), "{line}");
}

#[test]
fn flags_change_the_stored_sweep() {
    let sandbox = Sandbox::new();
    assert!(sandbox.refuse(&words("sweep -o s --seed 3"), 2).contains("s keeps no sweep"));
    sweep(&sandbox, "red --steps 1,2 --seed 1 --reference none");
    sandbox.configure("shift = 5");
    assert!(sandbox.run(&words("sweep -o s --seed 3")).1.contains("the config has changed"));
    assert!(sandbox.run(&words("sweep -o s")).1.contains("0 made, 2 already there"));
    let columns = ["seed", "steps", "model", "shift"].map(|name| column(&sandbox, "results", name));
    assert_eq!(columns, [["3", "3"], ["1", "2"], ["demo", "demo"], ["3", "3"]]);
}

#[test]
fn the_baseline_is_the_first_method_even_if_another_is_the_reference() {
    let sandbox = Sandbox::new();
    sweep(&sandbox, "red --sampler euler,heun --steps 2,3 --reference heun:3");
    assert_eq!(column(&sandbox, "summary", "method"), ["euler", "euler", "heun", "heun"]);
    assert_eq!(column(&sandbox, "summary", "baseline")[2], "euler");
}

#[test]
fn tables_beyond_ascii_have_the_byte_order_mark_that_excel_needs() {
    let sandbox = Sandbox::new();
    for (text, is_marked) in [("red", false), ("赤い星", true)] {
        sweep(&sandbox, &format!("{text} --steps 1"));
        sandbox.run(&["gallery", "s/pictures"]);
        assert_eq!(
            ["s/results.csv", "s/pictures/index.csv"].map(|name| sandbox.read(name).starts_with('\u{feff}')),
            [is_marked; 2]
        );
    }
}

#[test]
fn cell_size_sets_the_pictures_size_on_the_sheet() {
    let sandbox = Sandbox::new();
    sweep(&sandbox, "red --steps 1 --seed 1,2 --cell-size 300");
    let small = sandbox.pixels("s/sheet.png");
    sweep(&sandbox, "--report-only --cell-size 330");
    assert_eq!(sandbox.pixels("s/sheet.png").width() - small.width(), 2 * 30);
    assert!(sandbox.refuse(&words("sweep -o s --seed 1..20 --cell-size 4096"), 2).contains("250 megapixels"));
}

fn numbers(sandbox: &Sandbox, table: &str, name: &str) -> Vec<f64> {
    column(sandbox, table, name).iter().map(|cell| cell.parse().unwrap_or(f64::NAN)).collect()
}

#[test]
fn each_method_is_compared_with_the_first_at_equal_cost() {
    let sandbox = Sandbox::new();
    let flags = "sweep red --model demo --size 16x16 --cfg 2 --seed 1 --sampler euler,heun --steps 2,3,9 --reference heun:12 -o s";
    let said = sandbox.run(&words(flags)).1;
    // Heun evaluates twice in each step but the last, and guidance doubles that.
    let passes = [4.0, 6.0, 18.0, 6.0, 10.0, 34.0];
    assert_eq!(["results", "summary"].map(|table| numbers(&sandbox, table, "passes")), [passes; 2]);
    assert_eq!(column(&sandbox, "summary", "baseline_steps")[3..], ["3", "5", ""]);
    assert_eq!(column(&sandbox, "summary", "baseline_between")[3..], ["", "3..9", ""]);
    let (errors, ratios) =
        (numbers(&sandbox, "results", "latent_error"), numbers(&sandbox, "summary", "latent_error_ratio"));
    // On the power law through Euler's errors at 6 and 18 passes.
    let order = (errors[2] / errors[1]).ln() / 3f64.ln();
    let wanted = [errors[3] / errors[1], errors[4] / (errors[1] * (10.0f64 / 6.0).powf(order))];
    assert!(
        (ratios[3] - wanted[0]).abs() < 1e-4 && (ratios[4] - wanted[1]).abs() < 1e-4 && ratios[5].is_nan(),
        "{ratios:?}"
    );

    let rows: Vec<Vec<_>> = said
        .lines()
        .filter(|line| line.starts_with(['e', 'h']))
        .map(|line| line.split_whitespace().collect())
        .collect();
    let starred = |column: usize| Vec::from_iter((0..6).filter(|&row| rows[row][column].ends_with('*')));
    let lowest = (0..6).min_by(|&a, &b| errors[a].total_cmp(&errors[b])).unwrap();
    assert_eq!([starred(3), starred(5)], [[0], [lowest]], "{said}");

    let svg = sandbox.read("s/plots/latent_error-passes.svg");
    assert!(svg.starts_with("<svg") && svg.contains(">heun</text>") && sandbox.list("s/plots").len() == 6);
    sweep(&sandbox, "red --steps 1");
    assert!(sandbox.list("s/plots").is_empty());
}

#[test]
fn methods_are_compared_on_the_pictures_that_all_have() {
    let sandbox = Sandbox::new();
    sweep(&sandbox, "red --sampler euler,ab_2 --steps 3 --seed 1..3 --reference heun:4");
    let (files, errors, psnr) = (
        column(&sandbox, "results", "file"),
        numbers(&sandbox, "results", "latent_error"),
        numbers(&sandbox, "results", "psnr"),
    );
    // The rows are by seed, and then by sampler.
    fs::remove_file(sandbox.path("s").join(&files[0])).unwrap();
    fs::remove_file(sandbox.path("s").join(files[3].replace(".png", ".latent.safetensors"))).unwrap();
    assert!(sweep(&sandbox, "--report-only").contains("(of 1)"));
    let counts = ["pictures", "latent_error_pictures", "psnr_pictures"].map(|name| column(&sandbox, "summary", name));
    assert_eq!(counts, [["2", "3"], ["1", "1"], ["2", "2"]]);
    assert_eq!(numbers(&sandbox, "summary", "latent_error"), errors[4..]);
    assert!((numbers(&sandbox, "summary", "psnr")[1] - (psnr[3] + psnr[5]) / 2.0).abs() < 1e-4);
}
