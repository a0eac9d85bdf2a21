//! The fields that make evaluations cheaper.

use std::f64::consts::PI;

use animaflow_sampler::{
    CfgRange, Coarse, Field, GaussianFlow, Noise, Sampler, Scheduler, StepCache, Velocity, levels_of,
};
use candle_core::{Device, Result, Tensor};

use crate::common::{assert_close, sampler, tensor, values};

/// A cosine of `down` and `across` half periods, sampled at the centres of the cells.
fn wave((rows, columns): (usize, usize), down: f64, across: f64) -> Tensor {
    let cosine = |periods: f64, at: usize, size: usize| (PI * periods * (at as f64 + 0.5) / size as f64).cos();
    let cells = (0..rows * columns).map(|i| cosine(down, i / columns, rows) * cosine(across, i % columns, columns));
    Tensor::from_iter(cells, &Device::Cpu).unwrap().reshape((1, rows, columns)).unwrap()
}

#[test]
fn a_side_is_halved_to_whole_patches_with_halves_to_even() {
    assert_eq!([2, 3, 8, 10, 11, 13, 14, 128].map(Coarse::side), [2, 2, 4, 4, 6, 6, 8, 64]);
}

#[test]
fn the_small_model_sees_the_slow_waves_and_its_estimate_is_enlarged() -> Result<()> {
    let (full, half) = ((8, 12), (4, 6));
    let x = (wave(full, 1.0, 2.0) + wave(full, 5.0, 1.0))?;
    // σ = 2/3 gives s = 1/2. The picture's share goes from 1/3 to 1/2, so the wave grows by 3/2.
    let mut small = |y: &Tensor, level: f64| {
        assert_close(&[level], &[0.5], 1e-15, "level");
        assert_close(&values(y), &values(&(wave(half, 1.0, 2.0) * 1.5)?), 1e-12, "state");
        Ok(Velocity { conditional: ((y - wave(half, 3.0, 0.0))? / level)?, guidance: Some(wave(half, 0.0, 1.0)) })
    };
    let mut full_size = |x: &Tensor, _: f64| Ok(Velocity::from(x.ones_like()?));
    let mut field = Coarse { small: &mut small, full: &mut full_size, until: 2.0 / 3.0 };
    let denoised = (&x - (field.velocity(&x, 2.0 / 3.0)?.total()? * (2.0 / 3.0))?)?;
    let expected = (wave(full, 3.0, 0.0) - wave(full, 0.0, 1.0) * 0.5)?;
    assert_close(&values(&denoised), &values(&expected), 1e-12, "estimate");
    assert_eq!(values(&field.velocity(&x, 0.66)?.total()?), [1.0; 96]);
    Ok(())
}

#[test]
fn after_a_restart_every_sampler_goes_on_as_a_new_run_would() -> Result<()> {
    let mut flow = GaussianFlow { mean: 1.0, deviation: 0.5 };
    let sigmas = [0.95, 0.9, 0.8, 0.7, 0.6, 0.4, 0.2, 0.0];
    for sampler in Sampler::all() {
        let plan = sampler.plan_restarting(&sigmas, 3.0, 0.8).unwrap();
        assert_eq!(plan.levels().count(), sampler.evaluations(&sigmas), "{sampler}");
        let whole = plan.run(&mut flow, tensor(&[0.3, -1.0]), &mut Noise::new(1))?;
        let noise = &mut Noise::new(1);
        let halfway = (sampler.sample(&mut flow, tensor(&[0.3, -1.0]), &sigmas[..4], noise)? * (1.0 - 0.7))?;
        let expected = sampler.sample(&mut flow, halfway, &sigmas[3..], noise)?;
        assert_close(&values(&whole), &values(&expected), 1e-9, &sampler.to_string());
    }
    Ok(())
}

#[test]
fn guidance_is_on_within_its_range_and_is_not_forecast_after_it() -> Result<()> {
    let guided = |exact: usize| -> Result<Vec<usize>> {
        let mut model = |x: &Tensor, _: f64| Ok(Velocity { conditional: x.clone(), guidance: Some(x.clone()) });
        let mut field = CfgRange { field: &mut model, levels: levels_of(&(0.2..=0.7), 3.0) };
        let mut field = StepCache::new(&mut field, exact);
        let sigmas = sampler("euler").sigmas(Scheduler::Simple, 8, 3.0, 1.0).unwrap();
        let velocities = sigmas[..8].iter().map(|&sigma| field.velocity(&tensor(&[1.0]), sigma));
        let velocities = velocities.collect::<Result<Vec<_>>>()?;
        Ok((0..8).filter(|&step| velocities[step].guidance.is_some()).collect())
    };
    // The steps that ComfyUI's CFGOverride guides.
    assert_eq!(guided(8)?, [2, 3, 4, 5]);
    assert_eq!(guided(3)?, [2, 3, 4, 5]);
    Ok(())
}
