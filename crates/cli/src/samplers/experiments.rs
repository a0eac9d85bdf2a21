//! `animaflow samplers --mechanism`: the paper's three experiments, as Markdown tables or as JSON.

use std::io::Write;

use animaflow_sampler::Sampler;
use animaflow_sampler::mechanism::{self, Outcome};
use anyhow::Result;
use serde::Serialize;

/// The samplers of the paper's argument.
pub const SAMPLERS: [&str; 11] =
    ["euler", "ab_2", "ab_3", "ab_4", "ab_5", "ab_6", "cab_2", "cab_6", "flow_wls_4", "flow_wls_6", "flow_wls_8"];
const VELOCITY_NOISE: [f64; 4] = [0.0, 0.03, 0.1, 0.3];
const ETAS: [f64; 4] = [0.0, 0.25, 0.5, 1.0];

#[derive(Serialize)]
pub struct Experiments {
    velocity_noise: [f64; 4],
    eta: [f64; 4],
    samplers: Vec<SamplerRow>,
    edm: Vec<EdmRow>,
}

#[derive(Serialize)]
struct SamplerRow {
    sampler: String,
    /// On the paper's equal steps of 0.03, which a written plan cannot take.
    weight_sum: Option<f64>,
    largest_weight_sum: f64,
    /// For each `velocity_noise`.
    errors: Vec<f64>,
    /// For each `eta`.
    fresh_noise: Option<Vec<Outcome>>,
}

#[derive(Serialize)]
struct EdmRow {
    rule: &'static str,
    #[serde(flatten)]
    outcome: Outcome,
}

impl SamplerRow {
    fn measure(sampler: &Sampler, sigmas: &[f64], shift: f64) -> Result<Self> {
        let equal_steps: Vec<f64> = (0..=10).map(|i| 1.0 - 0.03 * f64::from(i)).collect();
        let errors = VELOCITY_NOISE.iter().map(|&noise| Ok(mechanism::error(sampler, sigmas, noise)?));
        let fresh_noise = ETAS.iter().map(|&eta| Ok(mechanism::with_fresh_noise(sampler, sigmas, eta)?));
        Ok(Self {
            sampler: sampler.to_string(),
            weight_sum: sampler.plan(&equal_steps, shift).ok().map(|plan| plan.steps()[9].absolute_sum()),
            largest_weight_sum: mechanism::largest_weight_sum(sampler, sigmas)?,
            errors: errors.collect::<Result<_>>()?,
            fresh_noise: fresh_noise.collect::<Result<_>>()?,
        })
    }
}

impl Experiments {
    pub fn run(samplers: &[Sampler], sigmas_of: impl Fn(&Sampler) -> Result<Vec<f64>>, shift: f64) -> Result<Self> {
        let rows = samplers.iter().map(|sampler| SamplerRow::measure(sampler, &sigmas_of(sampler)?, shift));
        let edm = mechanism::edm_on_a_flow(&sigmas_of(&"euler".parse()?)?)?;
        let edm = edm.into_iter().map(|(rule, outcome)| EdmRow { rule, outcome }).collect();
        Ok(Self { velocity_noise: VELOCITY_NOISE, eta: ETAS, samplers: rows.collect::<Result<_>>()?, edm })
    }

    /// Markdown, so that the manual can quote it.
    pub fn write_tables(&self, out: &mut impl Write) -> Result<()> {
        let mut rows = vec![["sampler", "weight sum, h = 0.03", "largest weight sum"].map(String::from).to_vec()];
        rows[0].extend(VELOCITY_NOISE.map(|noise| format!("error, noise {noise}")));
        for row in &self.samplers {
            let sum = row.weight_sum.map(|sum| format!("{sum:.4}")).unwrap_or_default();
            let first = [row.sampler.clone(), sum, format!("{:.3}", row.largest_weight_sum)];
            rows.push(first.into_iter().chain(row.errors.iter().map(|error| format!("{error:.4}"))).collect());
        }
        write_table(out, &rows)?;

        let mut rows = vec![["rule", "mean, of 1", "deviation, of 0.5", "clipped"].map(String::from).to_vec()];
        for EdmRow { rule, outcome: Outcome { mean, deviation, clipped } } in &self.edm {
            let share = format!("{:.0}%", 100.0 * clipped);
            rows.push(vec![rule.to_string(), format!("{mean:.3}"), format!("{deviation:.3}"), share]);
        }
        writeln!(out)?;
        write_table(out, &rows)?;

        let mut rows = vec![vec!["with fresh noise".to_owned()]];
        rows[0].extend(ETAS.map(|eta| format!("deviation, eta {eta}")));
        for row in &self.samplers {
            let cell = |index: usize| match &row.fresh_noise {
                Some(outcomes) => format!("{:.3}", outcomes[index].deviation),
                None => "does not apply".to_owned(),
            };
            rows.push([row.sampler.clone()].into_iter().chain((0..ETAS.len()).map(cell)).collect());
        }
        writeln!(out)?;
        write_table(out, &rows)
    }
}

/// The first row is the header, and the first column has the names.
fn write_table(out: &mut impl Write, rows: &[Vec<String>]) -> Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    for (index, row) in rows.iter().enumerate() {
        write!(out, "| {:<1$} |", row[0], widths[0])?;
        row.iter().zip(&widths).skip(1).try_for_each(|(cell, width)| write!(out, " {cell:>width$} |"))?;
        writeln!(out)?;
        if index == 0 {
            let numbers: String = widths[1..].iter().map(|width| "-".repeat(width + 1) + ":|").collect();
            writeln!(out, "|{}|{numbers}", "-".repeat(widths[0] + 2))?;
        }
    }
    Ok(())
}
