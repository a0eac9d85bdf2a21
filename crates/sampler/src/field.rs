use candle_core::{Result, Tensor};

/// The velocity `dx/dσ`, as the two terms whose sum it is.
#[derive(Clone, Debug)]
pub struct Velocity {
    /// The velocity under the prompt, `v_c`.
    pub conditional: Tensor,
    /// What classifier-free guidance adds, `(cfg − 1)(v_c − v_u)`. `None` at CFG 1.
    pub guidance: Option<Tensor>,
}

impl Velocity {
    /// The guided velocity: both terms together.
    pub fn total(&self) -> Result<Tensor> {
        match &self.guidance {
            Some(guidance) => &self.conditional + guidance,
            None => Ok(self.conditional.clone()),
        }
    }
}

impl From<Tensor> for Velocity {
    fn from(conditional: Tensor) -> Self {
        Self { conditional, guidance: None }
    }
}

/// A model of a rectified flow. Closures `|x: &Tensor, sigma: f64|` are fields too.
pub trait Field {
    /// The velocity at the state `x` and the noise level `sigma`, in the shape of `x`.
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity>;

    /// The velocity under the prompt alone. A guided model can give it in half the time.
    fn conditional(&mut self, x: &Tensor, sigma: f64) -> Result<Tensor> {
        Ok(self.velocity(x, sigma)?.conditional)
    }
}

impl<F: FnMut(&Tensor, f64) -> Result<Velocity>> Field for F {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        self(x, sigma)
    }
}

/// The exact flow to independent normal values: a model without weights, whose solution is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GaussianFlow {
    /// The data's mean.
    pub mean: f64,
    /// The data's standard deviation.
    pub deviation: f64,
}

impl GaussianFlow {
    /// Where the path that starts from `noise` at σ = 1 is at `sigma`.
    pub fn solution(&self, noise: &Tensor, sigma: f64) -> Result<Tensor> {
        noise.affine(self.variance(sigma).sqrt(), (1.0 - sigma) * self.mean)
    }

    fn variance(&self, sigma: f64) -> f64 {
        ((1.0 - sigma) * self.deviation).powi(2) + sigma * sigma
    }
}

impl Field for GaussianFlow {
    fn velocity(&mut self, x: &Tensor, sigma: f64) -> Result<Velocity> {
        let alpha = 1.0 - sigma;
        let rate = (sigma - alpha * self.deviation.powi(2)) / self.variance(sigma);
        Ok(x.affine(rate, -self.mean * (1.0 + rate * alpha))?.into())
    }
}
