//! The one loop, which applies a plan to a latent.

use std::collections::VecDeque;

use candle_core::{Result, Tensor, bail};

use crate::plan::{Blend, OrderTest};
use crate::{Basis, Field, NoiseSource, Plan, Velocity};

impl Plan {
    /// Carries `x`, the state at the first level, to the last, and divides it by the signal's share there, 1 − σ.
    ///
    /// The work is done in the type of `x`, which should be f32 or f64, and on its device. If `x` has four or more
    /// dimensions the first is the batch, and adaptive samplers choose their order for each picture apart.
    pub fn run(&self, field: &mut dyn Field, mut x: Tensor, step_noise: &mut dyn NoiseSource) -> Result<Tensor> {
        let mut history = History::for_plan(self);
        for step in &self.steps {
            let mut passed = None;
            for (index, stage) in step.stages.iter().enumerate() {
                let point = history.blend(&stage.at, &x, passed.as_ref())?;
                history.push(field.velocity(&point, stage.sigma)?, &point, stage.sigma)?;
                if let (0, Some(test)) = (index, &step.order_test) {
                    passed = Some(history.passes(test, &x)?);
                }
            }
            x = history.blend(&step.update, &x, passed.as_ref())?;
            if let Some(deviation) = step.noise {
                x = (step_noise.draw(x.dims(), x.device())?.to_dtype(x.dtype())? * deviation)?.add(&x)?;
            }
            if step.forgets_last_stage {
                history.evaluations.pop_front();
            }
        }
        times(&x, 1.0 / (1.0 - self.end))
    }
}

struct Evaluation {
    /// The velocity or the denoised estimate, as the plan's basis says.
    value: Tensor,
    guidance: Option<Tensor>,
}

struct History {
    /// Newest first.
    evaluations: VecDeque<Evaluation>,
    window: usize,
    basis: Basis,
    keeps_guidance: bool,
}

impl History {
    fn for_plan(plan: &Plan) -> Self {
        let keeps_guidance = plan.blends().any(|blend| !blend.guidance.is_empty());
        // A trial that is forgotten has pushed out an evaluation that the next step may read.
        let window = plan.window() + usize::from(plan.steps.iter().any(|step| step.forgets_last_stage));
        Self { evaluations: VecDeque::new(), window, basis: plan.basis, keeps_guidance }
    }

    fn push(&mut self, velocity: Velocity, x: &Tensor, sigma: f64) -> Result<()> {
        // Detached, or a model with trainable weights would keep every step's graph alive.
        let adopt = |term: Tensor| {
            if term.shape() != x.shape() {
                bail!("the field returned a velocity of shape {:?} for a state of shape {:?}", term.dims(), x.dims());
            }
            term.detach().to_dtype(x.dtype())
        };
        let velocity =
            Velocity { conditional: adopt(velocity.conditional)?, guidance: velocity.guidance.map(adopt).transpose()? };
        let value = match self.basis {
            Basis::Velocity => velocity.total()?,
            Basis::Denoised => (x - (velocity.total()? * sigma)?)?,
        };
        self.evaluations.push_front(Evaluation { value, guidance: velocity.guidance.filter(|_| self.keeps_guidance) });
        self.evaluations.truncate(self.window);
        Ok(())
    }

    fn blend(&self, blend: &Blend, x: &Tensor, passed: Option<&Tensor>) -> Result<Tensor> {
        let mut sum = self.add_values(times(x, blend.state)?, &blend.weights)?;
        for (evaluation, &weight) in self.evaluations.iter().zip(&blend.guidance) {
            if let Some(guidance) = &evaluation.guidance {
                sum = (sum + times(guidance, weight)?)?;
            }
        }
        match passed {
            Some(passed) => sum + self.add_values(x.zeros_like()?, &blend.higher_order)?.broadcast_mul(passed)?,
            None => Ok(sum),
        }
    }

    fn add_values(&self, start: Tensor, weights: &[f64]) -> Result<Tensor> {
        let mut terms = self.evaluations.iter().zip(weights);
        terms.try_fold(start, |sum, (evaluation, &weight)| sum + times(&evaluation.value, weight)?)
    }

    /// 1 or 0 for each picture. It stays a tensor so that the host never waits for the device.
    fn passes(&self, test: &OrderTest, x: &Tensor) -> Result<Tensor> {
        let within_picture: Vec<usize> = (usize::from(x.rank() >= 4)..x.rank()).collect();
        let size = |weights| self.add_values(x.zeros_like()?, weights)?.abs()?.sum_keepdim(within_picture.as_slice());
        size(&test.last_term)?.le(&size(&test.previous_term)?)?.to_dtype(x.dtype())
    }
}

fn times(tensor: &Tensor, factor: f64) -> Result<Tensor> {
    if factor == 1.0 { Ok(tensor.clone()) } else { tensor * factor }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::{DEFAULT_SHIFT, Sampler, guided_grid};

    #[test]
    fn history_holds_the_window_and_no_unused_guidance() -> Result<()> {
        let plan = Sampler::default().with("window", 5).unwrap().plan(&guided_grid(1.0, 100), DEFAULT_SHIFT).unwrap();
        let mut history = History::for_plan(&plan);
        let x = Tensor::new(&[1f32], &Device::Cpu)?;
        for _ in 0..100 {
            history.push(Velocity { conditional: x.clone(), guidance: Some(x.clone()) }, &x, 0.5)?;
        }
        assert_eq!(history.evaluations.len(), 5);
        assert!(history.evaluations.iter().all(|evaluation| evaluation.guidance.is_none()));
        Ok(())
    }
}
