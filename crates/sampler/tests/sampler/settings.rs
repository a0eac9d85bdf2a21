//! Names, parameters and schedules, as users give them.

use animaflow_sampler::{DEGREES, GAMMAS, GaussianFlow, Noise, Sampler, Scheduler, Velocity, WINDOWS, check_sigmas};
use candle_core::Tensor;
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{assert_close, config, sampler, tensor, values};

#[test]
fn names_round_trip_in_any_case() {
    for sampler in Sampler::all() {
        assert_eq!(sampler.to_string().to_uppercase().parse(), Ok(sampler));
    }
    for scheduler in Scheduler::ALL {
        assert_eq!(scheduler.to_string().to_uppercase().parse(), Ok(scheduler));
    }
    assert_eq!("SGM Uniform".parse(), Ok(Scheduler::SgmUniform));
}

#[test]
fn other_spellings_become_the_canonical_one() {
    for (given, canonical) in [
        ("ER SDE", "er_sde"),
        ("Euler a", "euler_ancestral"),
        ("DPM++ 2M SDE", "dpmpp_2m_sde"),
        ("dpm++2m", "dpmpp_2m"),
        ("UniPC", "uni_pc"),
        ("dpmpp_4s_heun_gpu", "dpmpp_4s_heun"),
        (" Flow-WLS ", "flow_wls_3"),
        ("flow_wls_8:gamma=0.850:degree=2", "flow_wls_8"),
        ("flow_wls:GAMMA=.7:window=5:degree=1", "flow_wls_5:degree=1:gamma=0.7"),
    ] {
        assert_eq!(sampler(given).to_string(), canonical);
    }
}

#[test]
fn bad_names_say_what_to_do() {
    for (given, message) in [
        ("eular", "unknown sampler \"eular\""),
        ("flow_wls_1", "window must be from 2 to 16, not 1"),
        ("flow_wls_4:gamma=nan", "gamma must be from 0.01 to 1, not NaN"),
        ("flow_wls_4:degree=-1", "degree must be from 0 to 7, not \"-1\""),
        ("flow_wls_4:gama=0.5", "unknown sampler parameter \"gama\""),
        ("flow_wls_4:0.5", "as in flow_wls_5:degree=1:gamma=0.7"),
        ("flow_wls_4:degree=1:degree=2", "give each once"),
        ("euler:gamma=0.5", "euler has no gamma"),
    ] {
        let error = given.parse::<Sampler>().unwrap_err().to_string();
        assert!(error.contains(message), "{given}: {error}");
    }
}

#[test]
fn bad_sigmas_say_what_to_do() {
    let cases: [(&[f64], &str); 7] = [
        (&[], "2 to 10001 values"),
        (&[0.0], "2 to 10001 values"),
        (&[14.6, 3.0, 0.0], "between 0 and 1"),
        (&[1.0, f64::NAN, 0.0], "between 0 and 1"),
        (&[1.0, 0.5, 0.5, 0.0], "0.5 is followed by 0.5"),
        (&[1.0, 1e-300, 0.0], "at least 1e-12"),
        (&[1.0, 0.5], "add 0 after 0.5"),
    ];
    for (sigmas, message) in cases {
        let error = check_sigmas(sigmas).unwrap_err().to_string();
        assert!(error.contains(message), "{sigmas:?}: {error}");
    }
    for (steps, shift, denoise, what) in
        [(0, 3.0, 1.0, "steps"), (10_001, 3.0, 1.0, "steps"), (9, 0.0, 1.0, "shift"), (9, 3.0, f64::NAN, "denoise")]
    {
        let error = Sampler::default().sigmas(Scheduler::Simple, steps, shift, denoise).unwrap_err();
        assert!(error.to_string().starts_with(what), "{error}");
    }
}

#[test]
fn a_misshapen_velocity_is_an_error() {
    let mut field = |_: &Tensor, _: f64| Ok(Velocity::from(tensor(&[1.0])));
    let error = Sampler::default().sample(&mut field, tensor(&[1.0, 2.0]), &[1.0, 0.0], &mut Noise::new(0));
    assert!(error.unwrap_err().to_string().contains("shape [1] for a state of shape [2]"));
}

#[test]
fn no_denoising_returns_the_picture_untouched() {
    for sampler in Sampler::all() {
        let sigmas = sampler.sigmas(sampler.default_scheduler(), 20, 3.0, 0.0).unwrap();
        let mut field = |_: &Tensor, _: f64| candle_core::bail!("evaluated");
        let result = sampler.sample(&mut field, tensor(&[0.25]), &sigmas, &mut Noise::new(0)).unwrap();
        assert_eq!((values(&result), sampler.evaluations(&sigmas)), (vec![0.25], 0));
    }
}

#[test]
fn schedules_at_other_shifts() {
    let sigmas = |scheduler, steps, shift| Sampler::default().sigmas(scheduler, steps, shift, 1.0).unwrap();
    assert_close(&sigmas(Scheduler::Simple, 4, 1.0), &[1.0, 0.75, 0.5, 0.25, 0.0], 0.0, "shift 1");
    assert_close(&sigmas(Scheduler::Simple, 4, 5.0), &[1.0, 15.0 / 16.0, 5.0 / 6.0, 0.625, 0.0], 1e-7, "shift 5");
    // (round(999·scipy.stats.beta.ppf(1 − i/8, 0.5, 0.7)) + 1)/1000
    assert_close(
        &sigmas(Scheduler::Beta57, 8, 1.0),
        &[1.0, 0.89, 0.72, 0.536, 0.362, 0.212, 0.097, 0.025, 0.0],
        1e-7,
        "beta57",
    );
    assert_eq!(sigmas(Scheduler::KlOptimal, 1, 3.0), [1.0, 0.0]);
}

#[test]
fn a_denoise_strength_starts_the_guided_grid_where_simple_starts() {
    let [simple, guided] =
        [Scheduler::Simple, Scheduler::GuidedWls].map(|scheduler| Sampler::default().sigmas(scheduler, 12, 3.0, 0.6));
    assert_eq!(guided.unwrap(), animaflow_sampler::guided_grid(simple.unwrap()[0], 12));
}

#[test]
fn extreme_explicit_sigmas_stay_finite() {
    for sigmas in [[1.0, 0.9999999, 0.5, 1e-4, 1e-12, 0.0], [0.999999999, 0.99999, 0.9999, 0.002, 0.001, 0.0]] {
        for sampler in Sampler::all() {
            let mut flow = GaussianFlow { mean: 1.0, deviation: 0.5 };
            let result = sampler.sample(&mut flow, tensor(&[0.3]), &sigmas, &mut Noise::new(0)).unwrap();
            assert!(values(&result)[0].is_finite(), "{sampler} {sigmas:?}");
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn variants_round_trip(window in WINDOWS, degree in DEGREES, gamma in GAMMAS) {
        let variant = Sampler::default().with("window", window)?.with("degree", degree)?.with("gamma", gamma)?;
        prop_assert!(!variant.to_string().contains([',', ' ']));
        prop_assert_eq!(variant.to_string().parse(), Ok(variant));
    }

    #[test]
    fn any_text_is_a_sampler_or_one_line(text in "(flow_wls_?|dpmpp_|euler)?([0-9]|:|=|gamma|degree|\n|\\PC){0,6}") {
        match text.parse::<Sampler>() {
            Ok(sampler) => prop_assert_eq!(sampler.to_string().parse(), Ok(sampler)),
            Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
        }
    }

    #[test]
    fn every_schedule_can_be_sampled(
        name in select(&["flow_wls_8", "uni_pc", "er_sde", "guided_wls", "dpmpp_3m_sde", "dpmpp_3s_sde"][..]),
        scheduler in select(&Scheduler::ALL[..]),
        steps in 1..50usize,
        shift in (-2.0..2.0).prop_map(|power| 10f64.powf(power)),
        denoise in prop_oneof![Just(1.0), Just(1e-300), 0.001..0.05, 0.05..1.0],
    ) {
        let sigmas = sampler(name).sigmas(scheduler, steps, shift, denoise)?;
        check_sigmas(&sigmas)?;
        prop_assert!(denoise == 1.0 || sigmas.len() <= steps + 1);
        let plan = sampler(name).plan(&sigmas, shift)?;
        prop_assert!(plan.steps().iter().all(|step| (step.absolute_sum() + step.noise_factor()).is_finite()));
    }
}
