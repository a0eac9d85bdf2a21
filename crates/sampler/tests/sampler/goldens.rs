//! Against ComfyUI, PyTorch and the paper's author. Each file's `producer` says where its numbers come from.

use animaflow_sampler::{DEFAULT_SHIFT, Field, Noise, NoiseSource, Scheduler, Velocity, guided_grid};
use candle_core::{DType, Device, Result, Tensor};
use serde_json::Value;

use crate::common::{assert_close, sampler, tensor, values};

fn golden(name: &str) -> Value {
    let path = format!("{}/tests/goldens/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn floats(value: &Value) -> Vec<f64> {
    serde_json::from_value(value.clone()).unwrap()
}

fn rows(value: &Value) -> Vec<Vec<f64>> {
    list(value).iter().map(floats).collect()
}

fn counts(value: &Value) -> Vec<usize> {
    serde_json::from_value(value.clone()).unwrap()
}

/// The exact flow to a mixture of diagonal Gaussians, which notes where it is evaluated.
struct Mixture {
    means: Vec<Vec<f64>>,
    deviations: Vec<Vec<f64>>,
    conditional_priors: Vec<f64>,
    unconditional_priors: Vec<f64>,
    cfg: f64,
    sigmas: Vec<f64>,
    states: Vec<f64>,
}

impl Mixture {
    fn new(problem: &Value, cfg: f64) -> Self {
        let denoiser = &problem["denoiser"];
        Self {
            means: rows(&denoiser["mean"]),
            deviations: rows(&denoiser["std"]),
            conditional_priors: floats(&denoiser["weight_cond"]),
            unconditional_priors: floats(&denoiser["weight_uncond"]),
            cfg,
            sigmas: Vec::new(),
            states: Vec::new(),
        }
    }

    fn denoised(&self, x: &[f64], sigma: f64, priors: &[f64]) -> Vec<f64> {
        let alpha = 1.0 - sigma;
        let mut modes = Vec::new();
        for ((means, deviations), prior) in self.means.iter().zip(&self.deviations).zip(priors) {
            let (mut log_weight, mut estimate) = (prior.ln(), Vec::new());
            for ((x, mean), deviation) in x.iter().zip(means).zip(deviations) {
                let (variance, offset) = ((alpha * deviation).powi(2) + sigma * sigma, x - alpha * mean);
                log_weight -= (offset * offset / variance + variance.ln()) / 2.0;
                estimate.push(mean + alpha * deviation * deviation * offset / variance);
            }
            modes.push((log_weight, estimate));
        }
        let top = modes.iter().map(|mode| mode.0).fold(f64::MIN, f64::max);
        let total: f64 = modes.iter().map(|mode| (mode.0 - top).exp()).sum();
        (0..x.len()).map(|d| modes.iter().map(|mode| (mode.0 - top).exp() * mode.1[d]).sum::<f64>() / total).collect()
    }

    fn assert_visited(&self, expected: &Value, tolerance: f64, name: &str) {
        assert_close(&self.sigmas, &floats(&expected["eval_sigma"]), 1e-12, &format!("{name} levels"));
        assert_close(&self.states, &rows(&expected["eval_x"]).concat(), tolerance, &format!("{name} states"));
    }
}

impl Field for Mixture {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        let state = values(x);
        let branch = |priors| (x - tensor(&self.denoised(&state, sigma, priors)).to_dtype(x.dtype())?)? / sigma;
        let conditional = branch(&self.conditional_priors)?;
        let guidance = ((&conditional - branch(&self.unconditional_priors)?)? * (self.cfg - 1.0))?;
        self.sigmas.push(sigma);
        self.states.extend(state);
        Ok(Velocity { conditional, guidance: (self.cfg != 1.0).then_some(guidance) })
    }
}

struct Recorded(std::vec::IntoIter<Vec<f64>>);

impl NoiseSource for Recorded {
    fn draw(&mut self, _: &[usize], _: &Device) -> Result<Tensor> {
        Ok(tensor(&self.0.next().expect("a draw for each step but the last")))
    }
}

fn assert_trajectories(file: &str, count: usize, dtype: DType, tolerance: impl Fn(&str) -> f64) {
    let (problem, golden) = (golden("problem"), golden(file));
    for case_name in ["full", "partial"] {
        let (case, trajectories) = (&problem["cases"][case_name], golden["cases"][case_name].as_object().unwrap());
        assert_eq!(trajectories.len(), count);
        for (name, expected) in trajectories {
            let (sampler, what) = (sampler(name), format!("{name} {case_name}"));
            let sigmas = floats(expected.get("sigmas").unwrap_or(&case["sigmas"]));
            let (mut field, mut noise) = (Mixture::new(&problem, 1.0), Recorded(rows(&case["noise"]).into_iter()));
            let start = tensor(&floats(&case["x"])).to_dtype(dtype).unwrap();
            let result = sampler.sample(&mut field, start, &sigmas, &mut noise).unwrap();
            assert_eq!(result.dtype(), dtype);
            field.assert_visited(expected, tolerance(name), &what);
            // ComfyUI's node divides by 0.999 after the function whose result was recorded.
            let signal = if name == "uni_pc" { 0.999 } else { 1.0 };
            assert_close(&values(&(result * signal).unwrap()), &floats(&expected["final"]), tolerance(name), &what);
            assert_eq!(sampler.evaluations(&sigmas), field.sigmas.len(), "{what}");
            assert_eq!(noise.0.len(), if sampler.is_stochastic() { 0 } else { sigmas.len() - 2 }, "{what}");
        }
    }
}

#[test]
fn the_test_denoiser_matches_its_probes() {
    let problem = golden("problem");
    let mixture = Mixture::new(&problem, 1.0);
    for probe in list(&problem["probes"]) {
        for (key, priors) in [("cond", &mixture.conditional_priors), ("uncond", &mixture.unconditional_priors)] {
            let denoised = mixture.denoised(&floats(&probe["x"]), probe["sigma"].as_f64().unwrap(), priors);
            assert_close(&denoised, &floats(&probe[key]), 1e-13, key);
        }
    }
}

#[test]
fn comfyui_trajectories() {
    // ComfyUI sums er_sde's integrals in f32.
    assert_trajectories("trajectories_comfyui", 9, DType::F64, |name| if name == "er_sde" { 1e-7 } else { 1e-11 });
}

#[test]
fn comfyui_trajectories_in_f32() {
    assert_trajectories("trajectories_comfyui", 9, DType::F32, |_| 1e-4);
}

#[test]
fn the_authors_trajectories() {
    assert_trajectories("trajectories_author", 30, DType::F64, |_| 1e-9);
}

#[test]
fn flow_correct_trajectories() {
    assert_trajectories("trajectories_corrected", 30, DType::F64, |_| 1e-9);
}

#[test]
fn guided_wls_grids_and_trajectories() {
    let problem = golden("problem");
    for case in list(&golden("trajectories_guided_wls")["cases"]) {
        let sigmas = floats(&case["sigmas"]);
        assert_close(&guided_grid(sigmas[0], sigmas.len() - 1), &sigmas, 1e-14, "grid");
        if sigmas[0] == 1.0 {
            let scheduled = sampler("guided_wls").sigmas(Scheduler::GuidedWls, sigmas.len() - 1, DEFAULT_SHIFT, 1.0);
            assert_close(&scheduled.unwrap(), &sigmas, 1e-14, "scheduler");
        }
        let mut field = Mixture::new(&problem, case["cfg"].as_f64().unwrap());
        let result = sampler("guided_wls").sample(&mut field, tensor(&floats(&case["x"])), &sigmas, &mut Noise::new(0));
        field.assert_visited(case, 1e-11, "guided_wls");
        assert_close(&values(&result.unwrap()), &floats(&case["final"]), 1e-11, "guided_wls");
    }
}

#[test]
fn the_authors_weights() {
    for case in list(&golden("weights")["cases"]) {
        for (name, expected) in case["weights"].as_object().unwrap() {
            let plan = sampler(name).plan(&floats(&case["sigmas"]), DEFAULT_SHIFT).unwrap();
            assert_eq!(plan.steps().len(), list(expected).len() + 1);
            for (step, row) in plan.steps().iter().zip(rows(expected)) {
                assert_close(&step.weights(), &row, 1e-11, &format!("{name} on {}", case["schedule"]));
            }
        }
    }
}

#[test]
fn comfyui_schedules() {
    let golden = golden("schedules");
    for (key, name) in [("cases", "euler"), ("uni_pc_cases", "uni_pc")] {
        for case in list(&golden[key]) {
            let scheduler: Scheduler = case["scheduler"].as_str().unwrap().parse().unwrap();
            let (steps, denoise) = (case["steps"].as_u64().unwrap() as usize, case["denoise"].as_f64().unwrap());
            let sigmas = sampler(name).sigmas(scheduler, steps, 3.0, denoise).unwrap();
            let from_table = matches!(scheduler, Scheduler::Simple | Scheduler::Beta | Scheduler::DdimUniform);
            let what = format!("{name} {scheduler} {steps} {denoise}");
            assert_close(&sigmas, &floats(&case["sigmas"]), if from_table { 0.0 } else { 3e-7 }, &what);
        }
    }
}

#[test]
fn pytorch_noise() {
    for case in list(&golden("noise")["cases"]) {
        let seed: u64 = case["seed"].as_str().unwrap().parse().unwrap();
        let mut noise = if case["source"] == "initial" { Noise::new(seed) } else { Noise::for_steps(42) };
        for draw in list(&case["draws"]) {
            let shape = counts(&draw["shape"]);
            let drawn = noise.draw(&shape, &Device::Cpu).unwrap();
            assert_eq!((drawn.dims(), drawn.dtype()), (&shape[..], DType::F32));
            let (mut drawn, what) = (values(&drawn), format!("seed {seed} {shape:?}"));
            if let Some(index) = draw.get("index") {
                let count = drawn.len() as f64;
                let means = [drawn.iter().sum::<f64>() / count, drawn.iter().map(|v| v * v).sum::<f64>() / count];
                let expected = ["sum", "sum_of_squares"].map(|key| draw[key].as_f64().unwrap() / count);
                assert_close(&means, &expected, 1e-7, &what);
                drawn = counts(index).into_iter().map(|i| drawn[i]).collect();
            }
            assert_close(&drawn, &floats(&draw["values"]), 1e-6, &what);
        }
    }
}

#[test]
fn a_cards_noise_equals_what_real_cards_printed() {
    let file = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/card_noise.json")).unwrap();
    let cases: Value = serde_json::from_slice(&file).unwrap();
    for (kind, tolerance) in [("published", 1e-4), ("computed", 2e-6)] {
        for case in list(&cases[kind]) {
            let whole = |key: &str| case[key].as_u64().unwrap();
            let mut noise = animaflow_sampler::CardNoise::new(whole("seed"), whole("capacity") as u32);
            let drawn = (0..=whole("draw"))
                .map(|_| NoiseSource::draw(&mut noise, &[whole("n") as usize], &Device::Cpu).unwrap())
                .last()
                .unwrap()
                .to_vec1::<f32>()
                .unwrap();
            let (mean, deviation) = (case["mean"].as_f64().unwrap_or(0.0), case["std"].as_f64().unwrap_or(1.0));
            for (index, want) in floats(&case["index"]).into_iter().zip(floats(&case["value"])) {
                assert!((mean + deviation * f64::from(drawn[index as usize]) - want).abs() < tolerance, "{case}");
            }
            assert!(
                case["sum"]
                    .as_f64()
                    .is_none_or(|sum| (drawn.iter().copied().map(f64::from).sum::<f64>() - sum).abs() < 0.05)
            );
        }
    }
}
