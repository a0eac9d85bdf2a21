//! Stopping a picture part way.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use animaflow_job::DeviceChoice;
use animaflow_models::{Cancelled, Event, Observer};
use animaflow_pipeline::Engine;

use crate::studio::Studio;

#[derive(Default)]
struct Impatient {
    steps_seen: AtomicUsize,
    most_steps: AtomicUsize,
}

impl Observer for Impatient {
    fn event(&self, event: Event) {
        self.steps_seen.fetch_add(matches!(event, Event::Sampling { done: 1.., .. }).into(), Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.steps_seen.load(Relaxed) >= self.most_steps.load(Relaxed)
    }
}

#[test]
fn a_cancelled_picture_stops_at_its_next_step_and_leaves_the_engine_as_good_as_new() {
    let (mut studio, observer) = (Studio::new(), Arc::new(Impatient::default()));
    let job = studio.job(&[("size", "16x16"), ("steps", "4"), ("hires", "2")]).unwrap();
    let mut engine = Engine::new(DeviceChoice::Cpu, observer.clone()).unwrap();
    for steps in [0, 2, 4, 5] {
        observer.most_steps.store(steps, Relaxed);
        assert!(engine.render(&job).is_err_and(|error| error.is::<Cancelled>()));
        assert_eq!(observer.steps_seen.swap(0, Relaxed), steps);
    }
    observer.most_steps.store(usize::MAX, Relaxed);
    assert!(engine.render(&job).unwrap().pixels == studio.run(&job).unwrap().pixels);
}
