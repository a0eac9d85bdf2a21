//! A library's plans for the shapes that it has met lately, and its refusals.

use std::fmt::Display;
use std::sync::atomic::Ordering;

use candle_core::Result;
use candle_core::cuda::WrapErr;

use super::Gpu;
use crate::is_out_of_memory;

/// A picture needs about 20 plans of each library, and each new length of prompt some 10 more of cuBLASLt.
const CAPACITY: usize = 128;

/// The most recently used come last. `None` is a refusal.
pub struct Plans<Problem, Plan>(Vec<(Problem, Option<Plan>)>);

impl<Problem, Plan> Default for Plans<Problem, Plan> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Problem: Copy + PartialEq + Display, Plan> Plans<Problem, Plan> {
    /// Queues the problem's plan, which is made if it is new. Returns false if the library refuses, and says so once.
    pub fn attempt(
        &mut self,
        gpu: &Gpu,
        problem: Problem,
        make: impl FnOnce() -> Result<Plan>,
        run: impl FnOnce(&Plan) -> Result<()>,
    ) -> Result<bool> {
        gpu.stream.context().bind_to_thread().w()?;
        // Neither a full card nor a spoilt capture says anything about the shape.
        let refuse = |error| {
            if is_out_of_memory(&error) || gpu.is_capturing() {
                return Err(error);
            }
            gpu.give_way(problem, &error);
            Ok(())
        };
        let entry = match self.0.iter().rposition(|entry| entry.0 == problem) {
            Some(index) => self.0.remove(index),
            None => {
                self.make_room(gpu)?;
                (problem, make().map(Some).or_else(|error| refuse(error).map(|()| None))?)
            }
        };
        let (_, slot) = self.0.push_mut(entry);
        let Some(plan) = slot else { return Ok(false) };
        if let Err(error) = gpu.queue(problem, || run(plan)) {
            refuse(error)?;
            retire(gpu)?;
            *slot = None;
        }
        Ok(slot.is_some())
    }

    fn make_room(&mut self, gpu: &Gpu) -> Result<()> {
        if self.0.len() == CAPACITY {
            retire(gpu)?;
            self.0.drain(..CAPACITY / 2);
        }
        Ok(())
    }
}

/// A plan's kernels go with it, so the work that is queued must end first, and no graph may run them again.
fn retire(gpu: &Gpu) -> Result<()> {
    gpu.evictions.fetch_add(1, Ordering::Relaxed);
    gpu.stream.synchronize().w()
}
