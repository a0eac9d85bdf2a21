//! Plans as JSON.

use animaflow_sampler::{GaussianFlow, Noise, Sampler, Scheduler};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::common::{config, sampler, tensor, values};

fn run(sampler: &Sampler, sigmas: &[f64]) -> Vec<f64> {
    let mut flow = GaussianFlow { mean: 1.0, deviation: 0.5 };
    values(&sampler.sample(&mut flow, tensor(&[0.3, -1.0]), sigmas, &mut Noise::new(1)).unwrap())
}

/// Euler's step, then Adams-Bashforth's.
fn by_hand() -> Value {
    let steps = json!([{"update": {"weights": [-0.25]}}, {"update": {"weights": [-0.375, 0.125]}}, {"update": {"weights": [-0.5]}}]);
    json!({"format": 1, "name": "mine", "basis": "velocity", "sigmas": [1, 0.75, 0.5, 0], "steps": steps})
}

#[test]
fn every_sampler_runs_the_same_from_its_json() {
    for sampler in Sampler::all() {
        let sigmas = sampler.sigmas(Scheduler::Simple, 9, 3.0, 1.0).unwrap();
        let json = sampler.to_json(&sigmas, 3.0).unwrap();
        let written = Sampler::from_json(&json).unwrap_or_else(|error| panic!("{sampler}: {error}"));
        assert_eq!(run(&written, &sigmas), run(&sampler, &sigmas), "{sampler}");
        assert_eq!(written.to_json(&sigmas, 3.0).unwrap(), json);
        let facts = |it: &Sampler| (it.is_stochastic(), it.evaluations_per_step(), it.evaluations(&sigmas));
        assert_eq!(facts(&written), facts(&sampler), "{sampler}");
    }
}

#[test]
fn a_plan_written_by_hand_runs_over_its_own_levels_only() {
    let (mine, sigmas) = (Sampler::from_json(&by_hand().to_string()).unwrap(), [1.0, 0.75, 0.5, 0.0]);
    assert_eq!(run(&mine, &sigmas), run(&sampler("ab_2"), &sigmas));
    assert!(mine.plan(&[1.0, 0.0], 3.0).unwrap_err().to_string().ends_with("its own 3 steps only"));
    assert!(mine.plan_restarting(&sigmas, 3.0, 0.6).is_ok());
    assert!(mine.plan_restarting(&sigmas, 3.0, 0.8).unwrap_err().to_string().contains("step 2 has 2 weights"));
}

#[test]
fn a_faulty_plan_is_refused_with_its_place() {
    let cases = [
        ("/format", json!(2), "format 2"),
        ("/name", json!("a\nb"), "its name must"),
        ("/basis", json!("noise"), "unknown variant"),
        ("/sigmas", json!([1, 0.5, 0]), "3 sigmas need 2 steps, not 3"),
        ("/sigmas/3", json!(0.1), "end in 0"),
        ("/steps/0/update", json!({"wieghts": [1]}), "unknown field `wieghts`"),
        ("/steps/0/update", json!({"guidance": [1, 1]}), "step 1 has 2 weights, but only 1"),
        ("/steps/1/update", json!({"higher_order": [1]}), "step 2 has higher_order"),
        ("/steps/2", json!({"evaluate": [{"sigma": 0}], "update": {}}), "step 3 evaluates at 0"),
        ("/steps/2", json!({"evaluate": [], "update": {}, "forget_last": true}), "step 3 evaluates nothing"),
    ];
    for (place, value, expected) in cases {
        let mut plan = by_hand();
        *plan.pointer_mut(place).unwrap() = value;
        let message = Sampler::from_json(&plan.to_string()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_damaged_plan_is_refused_or_runs(at in 0..1200usize, cut in 0..30usize, patch in "[-0-9.,\\[\\]e]{0,3}") {
        let mut json = sampler("dpmpp_adaptive_heun").to_json(&[0.9, 0.7, 0.5, 0.3, 0.0], 3.0).unwrap();
        let at = at % json.len();
        json.replace_range(at..json.len().min(at + cut), &patch);
        if let Ok(written) = Sampler::from_json(&json) {
            prop_assert_eq!(run(&written, written.fixed_sigmas().unwrap()).len(), 2);
        }
    }
}
