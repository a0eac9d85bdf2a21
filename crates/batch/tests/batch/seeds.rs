use std::collections::HashSet;

use animaflow_job::Setting;

use crate::support::Desk;

fn seeds(desk: &Desk, text: &str) -> Vec<u64> {
    desk.plan("p.txt", text).iter().map(|picture| picture.job.seed).collect()
}

/// Folders that users have stored depend on these. They were worked out with Python's hashlib.
#[test]
fn seeds_and_draws_are_those_of_format_1() {
    assert_eq!(seeds(&Desk::new(), "a cat --steps 4\na cat --steps 4"), [379_729_665, 3_034_165_434]);
    assert_eq!(Desk::new().prompts("{a|b|c|d|e|f|g}{1|2|3|4|5} --seed 7 --count 3"), ["d4", "d3", "c5"]);
}

#[test]
fn a_seed_does_not_depend_on_the_other_lines() {
    let desk = Desk::new();
    let [a, b, b_again, c] = seeds(&desk, "a\nb\nb\nc --cfg 4").try_into().unwrap();
    let edited = seeds(&desk, "new\nc --cfg 4.0\n# remark\nb --steps 3\nb\na --count 2\nb\nb");
    assert_eq!([edited[1], edited[3], edited[4], edited[5], edited[6]], [c, b, a, a + 1, b_again]);
    assert_eq!(edited.iter().collect::<HashSet<_>>().len(), edited.len());
}

#[test]
fn flags_keep_the_seeds_and_another_folder_changes_them() {
    let mut desk = Desk::new();
    let before = seeds(&desk, "a\nb --seed 5");
    desk.defaults.options.set(Setting::Steps, "3").unwrap();
    assert_eq!(seeds(&desk, "a\nb --seed 5"), before);
    desk.seed += 1;
    let elsewhere = seeds(&desk, "a\nb --seed 5");
    assert!(elsewhere[0] != before[0] && elsewhere[1] == 5);
    desk.defaults.options.set(Setting::Seed, "8").unwrap();
    assert_eq!(seeds(&desk, "a\nb --seed 5\na --seed -1"), [8, 5, elsewhere[0]]);
}

#[test]
fn repeated_lines_never_share_a_seed() {
    let all = seeds(&Desk::new(), &"a --count 20\n".repeat(500));
    assert_eq!(all.iter().collect::<HashSet<_>>().len(), 10_000);
}
