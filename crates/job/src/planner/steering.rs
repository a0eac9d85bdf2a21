//! Planning what steers a picture: each `region` takes the next `region-weight`, and scheduled prompts are tried out.

use animaflow_anima::LATENT_SCALE;
use animaflow_files::{bad_input, quote};
use animaflow_models::Observer;
use anyhow::{Context, Result};

use super::inputs::Inputs;
use crate::job::{Job, MAX_REGIONS, Region, Shape};
use crate::options::region::{GivenRegion, GivenShape};
use crate::options::{Options, Plain, Setting, SettingSet, Written};

pub fn complete(job: &mut Job, options: &Options, inputs: &mut Inputs, observer: &dyn Observer) -> Result<()> {
    job.regions = regions(options, job.first_size(), inputs, observer)?;
    // What has no effect is no part of the job.
    let is_off = |&served: &Setting| {
        served == Setting::Nag && job.nag == 0.0 || served == Setting::Region && job.regions.is_empty()
    };
    let idle = SettingSet::matching(|setting| setting.serves.iter().any(is_off));
    if options.given() != options.given().without(idle) {
        job.plain = Plain::new(&options.without(idle));
    }
    if !job.regions.is_empty() {
        let shapes = Vec::from_iter(job.regions.iter().map(|region| (&region.shape, region.weight)));
        let layout = format!("{:?}", (shapes, job.base_weight, job.first_size()));
        if !inputs.checked_layouts.contains(&layout) {
            check_cover(job, observer)?;
            inputs.checked_layouts.insert(layout);
        }
    }
    if job.prompt_schedule { check_schedules(job) } else { Ok(()) }
}

fn check_schedules(job: &Job) -> Result<()> {
    for run in [job].into_iter().chain(&job.hires_run()) {
        let evaluations = run.texts()?.evaluations;
        if job.step_cache > 0 && evaluations.iter().any(|texts| *texts != evaluations[0]) {
            bad_input!("step-cache cannot forecast a prompt that changes from step to step; give --step-cache 0");
        }
    }
    Ok(())
}

fn regions(options: &Options, size: (u32, u32), inputs: &mut Inputs, observer: &dyn Observer) -> Result<Vec<Region>> {
    let (count, weights) = (options.region.iter().flatten().count(), options.region_weight.len());
    if count > MAX_REGIONS {
        bad_input!("a picture can have {MAX_REGIONS} regions; give fewer");
    }
    if count > 0 && weights > count {
        bad_input!("region-weight is given {weights} times, for {count} of --region; give at most one for each");
    }
    let region = |(index, GivenRegion { shape, prompt }): (usize, &GivenRegion)| {
        let shape = match shape {
            GivenShape::Mask(path) => Shape::Mask(inputs.open(path, false, observer).context("region")?),
            GivenShape::Rectangle(part, frame) => {
                let (width, height) = frame.unwrap_or(size);
                if part.right() > width || part.bottom() > height {
                    bad_input!(
                        "region {} reaches beyond the picture, which is {width}x{height}; give its left, top, width and height",
                        shape.text()
                    );
                }
                Shape::Rectangle(*part, (width, height))
            }
        };
        Ok(Region { shape, prompt: prompt.clone(), weight: options.region_weight.get(index).copied().unwrap_or(1.0) })
    };
    options.region.iter().flatten().enumerate().map(region).collect()
}

/// Every token needs some prompt, and every region should reach some token.
fn check_cover(job: &Job, observer: &dyn Observer) -> Result<()> {
    let (width, height) = job.first_size();
    let [rows, columns] = [height, width].map(|side| (side as usize).div_ceil(2 * LATENT_SCALE));
    let weights = job.regions.iter().map(|region| region.weights((rows, columns), None)).collect::<Result<Vec<_>>>()?;
    for (region, _) in job.regions.iter().zip(&weights).filter(|(_, weights)| weights.iter().all(|&it| it == 0.0)) {
        let prompt = quote(&region.prompt);
        observer.notice(&format!(
            "the region {prompt} has no effect: its weight is 0, or it holds no corner of a 16x16 cell"
        ));
    }
    let is_bare = |&token: &usize| job.base_weight == 0.0 && weights.iter().all(|weights| weights[token] == 0.0);
    if let Some(token) = (0..rows * columns).find(is_bare) {
        let (x, y) = (token % columns * width as usize / columns, token / columns * height as usize / rows);
        bad_input!(
            "at base-weight 0 no prompt reaches the pixel {x},{y}; cover it with a region, or raise --base-weight"
        );
    }
    Ok(())
}
