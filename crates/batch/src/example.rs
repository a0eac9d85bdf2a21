//! The example prompt files of `configs/batch/`.

/// The text of the example with this ending.
pub fn example(ending: &str) -> anyhow::Result<&'static str> {
    let examples = [
        ("txt", include_str!("../../../configs/batch/prompts.txt")),
        ("csv", include_str!("../../../configs/batch/prompts.csv")),
        ("jsonl", include_str!("../../../configs/batch/prompts.jsonl")),
        ("toml", include_str!("../../../configs/batch/prompts.toml")),
    ];
    animaflow_job::options::values::one_of(ending, &examples)
}
