//! A lossy speed-up: forecasting every other velocity instead of asking the model.

use candle_core::{Result, Tensor};

use crate::{Field, Velocity, forecast_weights};

/// The prompt's velocity is continued as a parabola, and the guidance term, which is rougher, as a line.
const CONDITIONAL_POINTS: usize = 3;
const GUIDANCE_POINTS: usize = 2;

/// A field that passes on its first requests, and after them answers every other one with a forecast.
///
/// It suits a sampler that adds no noise and evaluates once a step, at falling levels.
pub struct StepCache<'a> {
    field: &'a mut dyn Field,
    exact: usize,
    asked: usize,
    /// The field's own answers, newest first.
    history: Vec<(f64, Velocity)>,
}

impl<'a> StepCache<'a> {
    /// Fewer exact steps would leave the first forecast without its parabola.
    pub const FEWEST_EXACT: usize = CONDITIONAL_POINTS;

    /// The first `exact` requests, or [`Self::FEWEST_EXACT`] if that is more, all go to `field`.
    pub fn new(field: &'a mut dyn Field, exact: usize) -> Self {
        Self { field, exact, asked: 0, history: Vec::new() }
    }

    /// Whether the request of this number, from 0, is answered without the field.
    pub fn is_forecast(request: usize, exact: usize) -> bool {
        request.checked_sub(exact.max(Self::FEWEST_EXACT)).is_some_and(|later| later % 2 == 0)
    }
}

impl Field for StepCache<'_> {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        let is_forecast = Self::is_forecast(self.asked, self.exact);
        self.asked += 1;
        if !is_forecast {
            let velocity = self.field.velocity(x, sigma)?;
            self.history.truncate(CONDITIONAL_POINTS - 1);
            self.history.insert(0, (sigma, velocity.clone()));
            return Ok(velocity);
        }
        let conditionals = self.history.iter().map(|(level, past)| (*level, &past.conditional));
        // Guidance that has ended is not forecast.
        let guidances = self.history.iter().map_while(|(level, past)| Some((*level, past.guidance.as_ref()?)));
        let guidances: Vec<_> = guidances.take(GUIDANCE_POINTS).collect();
        Ok(Velocity {
            conditional: forecast(&conditionals.collect::<Vec<_>>(), sigma)?,
            guidance: (!guidances.is_empty()).then(|| forecast(&guidances, sigma)).transpose()?,
        })
    }
}

/// The value at `sigma` of the polynomial through all of `past`.
fn forecast(past: &[(f64, &Tensor)], sigma: f64) -> Result<Tensor> {
    let levels: Vec<f64> = past.iter().map(|(level, _)| *level).collect();
    let weights = forecast_weights(&levels, sigma, past.len() - 1, 1.0);
    let mut terms = past.iter().zip(&weights).skip(1);
    terms.try_fold((past[0].1 * weights[0])?, |sum, ((_, value), weight)| sum + (*value * *weight)?)
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn a_parabola_and_a_line_are_forecast_exactly_from_every_other_level() -> Result<()> {
        let truth = |sigma: f64| [2.0 - sigma + 3.0 * sigma * sigma, 0.5 + 4.0 * sigma];
        let levels = [1.0, 0.97, 0.9, 0.8, 0.75, 0.6, 0.4, 0.3, 0.1];
        let mut seen = Vec::new();
        let mut field = |_: &Tensor, sigma: f64| {
            seen.push(sigma);
            let [conditional, guidance] = truth(sigma).map(|value| Tensor::new(value, &Device::Cpu));
            Ok(Velocity { conditional: conditional?, guidance: Some(guidance?) })
        };
        let (mut cache, x) = (StepCache::new(&mut field, 4), Tensor::new(0.0, &Device::Cpu)?);
        for sigma in levels {
            let Velocity { conditional, guidance } = cache.velocity(&x, sigma)?;
            for (got, want) in [conditional, guidance.unwrap()].iter().zip(truth(sigma)) {
                assert!((got.to_scalar::<f64>()? - want).abs() < 1e-12, "at {sigma}");
            }
        }
        assert_eq!(seen, [1.0, 0.97, 0.9, 0.8, 0.6, 0.3]);
        Ok(())
    }
}
