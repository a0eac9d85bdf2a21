//! Styles, regions and variations in each command.

use crate::support::{Sandbox, objects, words};

const TINY: &str = "--model demo --size 32x16 --steps 1 --seed 5";

#[test]
fn count_keeps_the_picture_and_counts_the_variation_up() {
    let sandbox = Sandbox::new();
    sandbox.configure("preset = 'dusk'\n[presets.dusk]\nprompt = 'at {dusk|dawn|noon}, {prompt}'\n");
    let (stdout, _) =
        sandbox.run(&words(&format!("generate 'a star' {TINY} --variation 7:0.1 --count 3 -o a.png --json")));
    assert_eq!(sandbox.list(""), ["a-5-v7.png", "a-5-v8.png", "a-5-v9.png"]);
    let answers = objects(&stdout);
    assert!(answers.iter().all(|answer| answer["prompt"] == answers[0]["prompt"]) && !stdout.contains('|'));
    sandbox.run(&words("generate --from a-5-v7.png --variation 8:0.1 -o b.png"));
    assert!(sandbox.pixels("b.png") == sandbox.pixels("a-5-v8.png"));
    assert!(sandbox.pixels("b.png") != sandbox.pixels("a-5-v7.png"));
}

#[test]
fn a_prompt_file_and_a_sweep_draw_what_the_flags_do() {
    let sandbox = Sandbox::new();
    let steering = "--region '0,0,16,16=a heart, red' --region '16,0,16,16=a star' --negative blue --cfg 1";
    sandbox.run(&words(&format!("generate 'a circle' {TINY} {steering} --nag 2 -o a.png")));
    sandbox
        .write("prompts.txt", format!("a circle {} --nag 2 --output a\n", steering.replace("a star", "a {star|star}")));
    sandbox.run(&words(&format!("batch prompts.txt {TINY} -o batch")));
    assert!(sandbox.pixels("batch/a.png") == sandbox.pixels("a.png"));

    sandbox.run(&words(&format!("sweep 'a circle' {TINY} {steering} --nag 0,2 -o sweep")));
    let same = |name: &String| sandbox.pixels(&format!("sweep/pictures/{name}")) == sandbox.pixels("a.png");
    let pictures = sandbox.list("sweep/pictures");
    assert_eq!((pictures.len(), pictures.iter().filter(|name| same(name)).count()), (2, 1));
    assert_eq!(sandbox.table("sweep/results.csv")[1]["region"], "0,0,16,16=a heart, red + 16,0,16,16=a star");
}

#[test]
fn vary_draws_the_last_picture_with_a_new_variation() {
    let sandbox = Sandbox::new();
    sandbox.configure("[presets.dusk]\nprompt = 'at dusk, {prompt}'\n");
    let lines = "a {red|blue|green} star --preset dusk\n/vary\n/vary 0.3\n";
    let answers = objects(&sandbox.feed(&words(&format!("interactive --json {TINY}")), lines).0);
    let settings = |line: usize| {
        objects(&sandbox.run(&["info", "--json", answers[line]["path"].as_str().unwrap()]).0)[0]["settings"].take()
    };
    for (line, strength) in [(1, ":0.1"), (2, ":0.3")] {
        let mut varied = settings(line);
        assert!(varied.as_object_mut().unwrap().remove("variation").unwrap().as_str().unwrap().ends_with(strength));
        assert_eq!(varied, settings(0));
    }
}

#[test]
fn a_sweep_compares_styles_without_references_and_replaces_within_regions() {
    let sandbox = Sandbox::new();
    sandbox.configure("[presets.dusk]\nprompt = '{prompt} at dusk'\n");
    let axes = "--preset none,dusk --region '0,0,16,16=a red heart' --replace red --with blue";
    sandbox.run(&words(&format!("sweep 'a circle' {TINY} {axes} -o sweep")));
    let rows = sandbox.table("sweep/results.csv");
    assert_eq!((rows.len(), sandbox.list("sweep/pictures").len()), (4, 4));
    assert!(rows.iter().any(|row| row["prompt"] == "a circle at dusk" && row["region"] == "0,0,16,16=a blue heart"));
}
