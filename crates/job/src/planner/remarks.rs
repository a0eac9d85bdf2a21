//! What the user should know of a job that is valid: settings with no effect, and likely mistakes.

use animaflow_anima::{LATENT_SCALE, Scheduled, prompt};
use animaflow_files::quote;

use super::passes::TRAINED_AREA;
use crate::job::Job;
use crate::options::values::NegativeWeights;
use crate::options::{Setting, SettingSet, Written};
use crate::record::PassKind;

pub fn of_job(job: &Job, given: SettingSet) -> Vec<String> {
    let hires = job.hires_run();
    let runs = Vec::from_iter([job].into_iter().chain(&hires));
    let mut lines = [of_sizes(job, &runs), of_idle_settings(job, &runs, given)].concat();
    if job.is_guided() {
        lines.extend(job.model.turbo_advice(job.loras.iter().map(|lora| lora.file.stem())));
    }
    let regions = job.regions.iter().map(|region| (Setting::Region, &region.prompt));
    for (setting, text) in
        [(Setting::Prompt, &job.prompt), (Setting::Negative, &job.negative)].into_iter().chain(regions)
    {
        if prompt::has_stray_parenthesis(text) {
            lines.push(r"an unmatched parenthesis changes how the weights after it are read; write \( or \)".into());
        }
        if given.contains(setting) {
            lines.extend(of_text(job, text));
        }
    }
    lines
}

/// `runs` are the job and its hires run.
fn of_sizes(job: &Job, runs: &[&Job]) -> Vec<String> {
    let (mut lines, pass) = (Vec::new(), job.start.as_ref().map(|start| start.pass));
    if let (Some(start), Some(PassKind::Repaint | PassKind::Outpaint)) = (&job.start, pass) {
        let ((width, height), at, cell) = (start.size(), (job.width, job.height), LATENT_SCALE as u32);
        if at != (width.next_multiple_of(cell), height.next_multiple_of(cell)) {
            let (name, at) = (start.base.name(), at.text());
            lines.push(format!("{name} is repainted at {at}, and the result stays {width}x{height}"));
        }
    }
    if job.model.catalogue_name() == Some("demo") {
        if job.hires.is_some() {
            lines.push("the demo model has seen one size only, so its hires pass gives a poor picture".into());
        }
        if runs.iter().any(|run| run.coarse_run().is_some()) {
            lines.push("the demo model has seen one size only, so coarse steps give a poor picture".into());
        }
    }
    for Job { width, height, .. } in &runs[usize::from(pass == Some(PassKind::Hires))..] {
        if f64::from(width * height) > TRAINED_AREA {
            lines.push(format!(
                "Anima was not trained for {width}x{height}, over 1536x1536 in area; --hires with --hires-tile 1024 works in tiles"
            ));
        }
    }
    lines
}

fn of_idle_settings(job: &Job, runs: &[&Job], given: SettingSet) -> Vec<String> {
    let (mut lines, is_guided) = (Vec::new(), runs.iter().any(|run| run.is_guided()));
    if given.contains(Setting::Negative) && !is_guided && !job.negative.is_empty() && job.nag == 0.0 {
        lines.push("at CFG 1 the negative prompt has no effect, unless you give --nag 2".to_owned());
    }
    if given.contains(Setting::CfgRange) && !is_guided {
        lines.push("at CFG 1 cfg-range has no effect".to_owned());
    }
    if let Some(level) = job.coarse_until.filter(|_| runs.iter().all(|run| run.coarse_run().is_none())) {
        lines.push(format!("sampling starts below {level}, so coarse-until has no effect"));
    }
    if given.contains(Setting::Shift) && job.sampler.fixed_sigmas().is_some() {
        lines.push(format!("{} has its own noise levels, which shift does not move", job.sampler));
    }
    if given.contains(Setting::StepNoise) && !job.sampler.is_stochastic() {
        lines.push(format!("{} adds no noise, so step-noise has no effect", job.sampler));
    }
    lines
}

/// `text` is one that the user wrote.
fn of_text(job: &Job, text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let scheduled = text.contains('[').then(|| Scheduled::parse(text).ok()).flatten();
    let rest = scheduled.as_ref().filter(|_| job.prompt_schedule).map(Scheduled::without_schedule);
    match (&scheduled, prompt::syntax_of_the_webuis(rest.as_deref().unwrap_or(text))) {
        (Some(scheduled), _) if job.prompt_schedule && scheduled.is_cancelled => {
            lines.push(r"a | outside [a|b], or a final backslash, keeps the whole prompt unscheduled, as in Forge; remove it".into());
        }
        (Some(scheduled), _) if !job.prompt_schedule && scheduled.has_forms() => lines.push(
            "[a:b:0.5] and [a|b] are plain text here, as in ComfyUI; --prompt-schedule on gives them the WebUIs' meaning".into(),
        ),
        (_, Some(syntax)) => lines
            .push(format!("{} means something in the WebUIs; here, as in ComfyUI, it is plain text", quote(syntax))),
        _ => {}
    }
    let has_negative_weight = || prompt::parse(text).is_ok_and(|all| all.iter().any(|segment| segment.weight < 0.0));
    if job.negative_weights == NegativeWeights::Plain && text.contains(":-") && has_negative_weight() {
        lines.push(
            "a weight below 0 is read as in stock ComfyUI; --negative-weights flip makes it subtract its words".into(),
        );
    }
    lines
}
