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
