//! `animaflow samplers`: the list, one sampler's weights, and the paper's experiment.

use std::io::{self, ErrorKind, Write};

use animaflow_files::Blame;
use animaflow_job::options::values;
use animaflow_sampler::{Basis, DEFAULT_SHIFT, Sampler, Scheduler, mechanism};
use anyhow::Result;
use clap::ArgGroup;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").args(["name", "sampler", "mechanism"])))]
pub struct Args {
    /// Print this sampler's weights, step by step, instead of the list
    #[arg(value_name = "SAMPLER", value_parser = values::sampler)]
    name: Option<Sampler>,
    /// The same as SAMPLER
    #[arg(long, value_name = "NAME", value_parser = values::sampler)]
    sampler: Option<Sampler>,
    /// Print the paper's experiment: weight sums, and errors under a noisy velocity
    #[arg(long)]
    mechanism: bool,
    /// The number of steps [default: 24; with --mechanism, the paper's 30]
    #[arg(long, value_name = "N", requires = "subject", value_parser = values::steps)]
    steps: Option<usize>,
    /// Where the noise levels lie [default: the sampler's own]
    #[arg(long, value_name = "NAME", requires = "subject", value_parser = values::scheduler)]
    scheduler: Option<Scheduler>,
    /// Higher values put more of the steps at high noise
    #[arg(long, value_name = "X", requires = "subject", default_value_t = DEFAULT_SHIFT, value_parser = values::shift)]
    shift: f64,
    /// Explicit noise levels, as in 1,0.9,0.5,0
    #[arg(long, value_name = "LIST", requires = "subject", value_parser = values::sigmas)]
    #[arg(conflicts_with_all = ["steps", "scheduler"])]
    sigmas: Option<Levels>,
    /// How many velocities Flow-WLS fits [default: the number in its name]
    #[arg(long, value_name = "N", requires = "subject", conflicts_with = "mechanism")]
    window: Option<String>,
    /// The degree of Flow-WLS's polynomial [default: 2]
    #[arg(long, value_name = "N", requires = "subject", conflicts_with = "mechanism")]
    degree: Option<String>,
    /// What each older velocity counts for in Flow-WLS [default: 0.85]
    #[arg(long, value_name = "X", requires = "subject", conflicts_with = "mechanism")]
    gamma: Option<String>,
}

/// An alias, because clap takes a plain `Vec` for a repeated option.
type Levels = Vec<f64>;

impl Args {
    fn variant(&self, sampler: Sampler) -> Result<Sampler> {
        let given = [("window", &self.window), ("degree", &self.degree), ("gamma", &self.gamma)];
        Ok(given.iter().try_fold(sampler, |sampler, (name, value)| {
            value.as_ref().map_or(Ok(sampler.clone()), |value| sampler.with(name, value))
        })?)
    }

    fn sigmas(&self, sampler: &Sampler, default_steps: usize) -> Result<Vec<f64>> {
        if let Some(sigmas) = &self.sigmas {
            return Ok(sigmas.clone());
        }
        let scheduler = self.scheduler.unwrap_or(sampler.default_scheduler());
        Ok(sampler.sigmas(scheduler, self.steps.unwrap_or(default_steps), self.shift, 1.0)?)
    }
}

pub fn run(args: &Args) -> Result<()> {
    match io::stdout().write_all(&report(args)?) {
        // `| head` has read all that it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn report(args: &Args) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    match args.name.as_ref().or(args.sampler.as_ref()) {
        Some(sampler) => weights(&mut text, &args.variant(sampler.clone()).blame_input()?, args),
        None if args.mechanism => experiment(&mut text, args),
        None => list(&mut text),
    }?;
    Ok(text)
}

fn list(out: &mut impl Write) -> Result<()> {
    writeln!(out, "{:<24}  evaluations  {:<13}  advice", "sampler", "kind")?;
    for sampler in Sampler::all() {
        let kind = if sampler.is_stochastic() { "stochastic" } else { "deterministic" };
        let mark = if sampler.is_for_comparison() { "[comparison only] " } else { "" };
        writeln!(out, "{sampler:<24}  {:>11}  {kind:<13}  {mark}{}", sampler.evaluations_per_step(), sampler.advice())?;
    }
    writeln!(out, "\nEvaluations are per step. A dpmpp name may end in _gpu.")?;
    writeln!(out, "Flow-WLS takes a window, a degree and a gamma: flow_wls_5:degree=1:gamma=0.7")?;
    writeln!(out, "guided_wls takes an offset, a floor and a trust: guided_wls:offset=0.05")?;
    writeln!(out, "Schedulers: {}", Scheduler::ALL.map(|scheduler| scheduler.to_string()).join(", "))?;
    writeln!(out, "One sampler's weights: animaflow samplers flow_wls_8 --steps 10")?;
    Ok(())
}

fn weights(out: &mut impl Write, sampler: &Sampler, args: &Args) -> Result<()> {
    let sigmas = args.sigmas(sampler, 24)?;
    let plan = sampler.plan(&sigmas, args.shift)?;
    let basis = match plan.basis() {
        Basis::Velocity => "velocities",
        Basis::Denoised => "denoised estimates",
    };
    writeln!(out, "{sampler}: {}", sampler.advice())?;
    writeln!(out, "steps: {}, evaluations: {}\n", plan.steps().len(), sampler.evaluations(&sigmas))?;
    writeln!(out, " step     sigma      next     state     noise    sum|w|  weights on the {basis}, newest first")?;
    for (number, step) in (1..).zip(plan.steps()) {
        write!(out, "{number:>5}")?;
        let facts = [step.sigma(), step.next_sigma(), step.state_factor(), step.noise_factor(), step.absolute_sum()];
        for value in facts.into_iter().chain(step.weights()) {
            write!(out, " {value:>9.6}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// A Markdown table, so that the manual can quote it.
fn experiment(out: &mut impl Write, args: &Args) -> Result<()> {
    const SAMPLERS: [&str; 10] =
        ["euler", "ab_2", "ab_3", "ab_4", "ab_5", "ab_6", "cab_6", "flow_wls_4", "flow_wls_6", "flow_wls_8"];
    const VELOCITY_NOISE: [f64; 4] = [0.0, 0.03, 0.1, 0.3];
    let equal_steps: Vec<f64> = (0..=10).map(|i| 1.0 - 0.03 * f64::from(i)).collect();

    let errors = VELOCITY_NOISE.map(|noise| format!(" error, noise {noise:<4} |")).concat();
    writeln!(out, "| sampler    | weight sum, h = 0.03 | largest weight sum |{errors}")?;
    writeln!(out, "|------------|---------------------:|-------------------:|{}", "------------------:|".repeat(4))?;
    for name in SAMPLERS {
        let sampler: Sampler = name.parse()?;
        let sigmas = args.sigmas(&sampler, 30)?;
        let steady = sampler.plan(&equal_steps, args.shift)?.steps()[9].absolute_sum();
        write!(out, "| {name:<10} | {steady:>20.4} | {:>18.3} |", mechanism::largest_weight_sum(&sampler, &sigmas)?)?;
        for noise in VELOCITY_NOISE {
            write!(out, " {:>17.4} |", mechanism::error(&sampler, &sigmas, noise)?)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    fn output(arguments: &str) -> Result<String> {
        let command = Command::try_parse_from(["samplers"].into_iter().chain(arguments.split_whitespace()))?;
        Ok(String::from_utf8(report(&command.args)?)?)
    }

    fn row<'a>(text: &'a str, first: &str) -> Vec<&'a str> {
        text.lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .find(|row| row.first() == Some(&first))
            .unwrap()
    }

    #[test]
    fn the_list_counts_evaluations_and_marks_what_diverges() {
        let list = output("").unwrap();
        assert_eq!(row(&list, "heun")[1..3], ["2", "deterministic"]);
        for (name, marked) in [("cab_6", true), ("dpmpp_6m_sde", true), ("flow_wls_8", false), ("er_sde", false)] {
            assert_eq!(row(&list, name).contains(&"[comparison"), marked, "{name}");
        }
    }

    #[test]
    fn a_line_through_two_velocities_has_the_weights_of_adams_bashforth() {
        let table = output("flow_wls_8 --window 2 --degree 1 --sigmas 1,0.75,0.5,0").unwrap();
        // 3/2 and −1/2 of a step of −0.25.
        let expected = ["0.750000", "0.500000", "1.000000", "0.000000", "0.500000", "-0.375000", "0.125000"];
        assert_eq!(row(&table, "2")[1..], expected);
    }

    #[test]
    fn a_parameter_that_the_sampler_lacks_is_bad_input() {
        assert!(animaflow_files::is_bad_input(&output("euler --gamma 0.5").unwrap_err()));
    }

    #[test]
    fn the_manual_quotes_the_experiment() {
        let manual = include_str!("../../../docs/results.md");
        for line in output("--mechanism").unwrap().lines() {
            assert!(manual.contains(line), "{line}");
        }
    }
}
