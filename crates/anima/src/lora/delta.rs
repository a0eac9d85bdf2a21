//! What a LoRA does to one weight. The formulas are those that LyCORIS and PEFT train with.

use std::collections::BTreeMap;
use std::ops::Range;

use animaflow_ops::LowRank;
use anyhow::{Context, bail, ensure};
use candle_core::{Device, Result, Tensor};

use super::keys::Role;
use super::training;
use crate::checkpoint::{Merge, StoredTensor, Update};

/// A matrix, whole or as `up · down`.
enum Factor {
    Whole(StoredTensor),
    Product(StoredTensor, StoredTensor),
}

enum Decomposition {
    /// LoRA, and whole differences.
    Single(Factor),
    /// LoHa.
    Hadamard(Factor, Factor),
    /// LoKr.
    Kronecker(Factor, Factor),
}

pub struct Delta {
    form: Decomposition,
    /// `alpha / rank`.
    scale: f64,
    /// DoRA's length of each row, or as `[1, columns]` of each column.
    magnitude: Option<StoredTensor>,
    /// Whether it has an alpha that would change its scale, if its factors were not whole.
    pub ignores_alpha: bool,
}

/// The tensors of one layer.
pub type Pieces = BTreeMap<Role, StoredTensor>;

/// Gives the rows that it is asked for.
type Rows<'a> = Box<dyn Fn(Range<usize>) -> Result<Tensor> + Sync + 'a>;

impl Factor {
    fn product(layer: &str, pieces: &mut Pieces, up: Role, down: Role) -> anyhow::Result<Self> {
        let mut take = |role: Role| {
            let missing = || format!("the tensor {layer}{} is missing; use a complete LoRA", role.ending());
            pieces.remove(&role).with_context(missing)
        };
        let (up, down) = (take(up)?, take(down)?);
        ensure!(
            up.matrix_shape().1 == down.matrix_shape().0,
            "the factors of {layer} have shapes {:?} and {:?}, which cannot be multiplied; use an undamaged LoRA",
            up.shape,
            down.shape
        );
        Ok(Self::Product(up, down))
    }

    fn of_kronecker(layer: &str, pieces: &mut Pieces, index: u8) -> anyhow::Result<Self> {
        match pieces.remove(&Role::Kronecker(index)) {
            Some(whole) => Ok(Self::Whole(whole)),
            None => Self::product(layer, pieces, Role::KroneckerUp(index), Role::KroneckerDown(index)),
        }
    }

    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Whole(whole) => whole.matrix_shape(),
            Self::Product(up, down) => (up.matrix_shape().0, down.matrix_shape().1),
        }
    }

    fn rank(&self) -> Option<usize> {
        if let Self::Product(_, down) = self { Some(down.matrix_shape().0) } else { None }
    }

    fn times(&self, scale: f64) -> Result<Rows<'_>> {
        Ok(match self {
            Self::Whole(whole) => Box::new(move |rows| whole.rows(rows)? * scale),
            Self::Product(up, down) => {
                let (up, down) = ((up.matrix()? * scale)?, down.matrix()?);
                Box::new(move |rows| up.narrow(0, rows.start, rows.len())?.matmul(&down))
            }
        })
    }
}

impl Decomposition {
    /// Takes the pieces of whichever form the first one belongs to.
    fn take(layer: &str, pieces: &mut Pieces) -> anyhow::Result<Self> {
        if let Some(whole) = pieces.remove(&Role::Whole) {
            return Ok(Self::Single(Factor::Whole(whole)));
        }
        Ok(match pieces.keys().next() {
            Some(Role::Kronecker(_) | Role::KroneckerUp(_) | Role::KroneckerDown(_)) => {
                Self::Kronecker(Factor::of_kronecker(layer, pieces, 1)?, Factor::of_kronecker(layer, pieces, 2)?)
            }
            Some(Role::HadamardUp(_) | Role::HadamardDown(_)) => {
                let mut factor = |n| Factor::product(layer, pieces, Role::HadamardUp(n), Role::HadamardDown(n));
                let (first, second) = (factor(1)?, factor(2)?);
                ensure!(
                    first.shape() == second.shape(),
                    "the halves of {layer} differ in shape; use an undamaged LoRA"
                );
                Self::Hadamard(first, second)
            }
            _ => Self::Single(Factor::product(layer, pieces, Role::Up, Role::Down)?),
        })
    }

    /// What alpha is divided by. Whole factors have none.
    fn rank(&self) -> Option<usize> {
        match self {
            Self::Single(factor) | Self::Hadamard(factor, _) => factor.rank(),
            Self::Kronecker(outer, inner) => inner.rank().or(outer.rank()),
        }
    }

    fn times(&self, scale: f64) -> Result<Rows<'_>> {
        Ok(match self {
            Self::Single(factor) => factor.times(scale)?,
            Self::Hadamard(first, second) => {
                let (first, second) = (first.times(scale)?, second.times(1.0)?);
                Box::new(move |rows| first(rows.clone())? * second(rows)?)
            }
            Self::Kronecker(outer, inner) => {
                let height = inner.shape().0;
                let (outer, inner) = (outer.times(scale)?(0..outer.shape().0)?, inner.times(1.0)?(0..height)?);
                // Each row is the outer product of one row of each factor.
                Box::new(move |rows| {
                    let outer_rows = Tensor::from_iter(rows.clone().map(|row| (row / height) as u32), &Device::Cpu)?;
                    let inner_rows = Tensor::from_iter(rows.map(|row| (row % height) as u32), &Device::Cpu)?;
                    let left = outer.index_select(&outer_rows, 0)?.unsqueeze(2)?;
                    left.matmul(&inner.index_select(&inner_rows, 0)?.unsqueeze(1)?)?.flatten_from(1)
                })
            }
        })
    }
}

impl Delta {
    pub fn new(layer: &str, mut pieces: Pieces, settings: &training::Settings) -> anyhow::Result<Self> {
        let (alpha, magnitude) = (pieces.remove(&Role::Alpha), pieces.remove(&Role::Magnitude));
        let form = Decomposition::take(layer, &mut pieces)?;
        if let Some(role) = pieces.keys().next() {
            bail!("the tensor {layer}{} does not go with the layer's others; use an undamaged LoRA", role.ending());
        }
        let alpha = alpha.map(|alpha| {
            let value = alpha.matrix().and_then(|alpha| alpha.reshape(())?.to_scalar::<f32>()).ok();
            let bad = || format!("the tensor {layer}.alpha is not one finite number; use an undamaged LoRA");
            value.filter(|value| value.is_finite()).map(f64::from).with_context(bad)
        });
        let (scale, ignores_alpha) = match (form.rank(), alpha.transpose()?) {
            (Some(rank), Some(alpha)) => (alpha / rank as f64, false),
            (Some(rank), None) => (settings.scale(layer, rank)?.unwrap_or(1.0), false),
            // LyCORIS trains whole factors at √rank under rs_lora, and stores that times the rank.
            (None, Some(alpha)) if settings.is_rank_stabilised => (alpha.cbrt(), false),
            (None, alpha) => {
                (1.0, alpha.zip(settings.rank).is_some_and(|(alpha, rank)| (alpha / rank - 1.0).abs() > 0.01))
            }
        };
        Ok(Self { form, scale, magnitude, ignores_alpha })
    }

    /// Checks that this fits the model's tensor `target`.
    pub fn check(&self, layer: &str, target: &str, shape: &[usize]) -> anyhow::Result<()> {
        let (rows, columns) = match &self.form {
            Decomposition::Single(factor) | Decomposition::Hadamard(factor, _) => factor.shape(),
            Decomposition::Kronecker(outer, inner) => {
                (outer.shape().0.saturating_mul(inner.shape().0), outer.shape().1.saturating_mul(inner.shape().1))
            }
        };
        ensure!(
            shape == [rows, columns] || (shape == [rows] && columns == 1),
            "{layer} has shape {:?}, but the model's {target} has {shape:?}; use a LoRA made for this model",
            [rows, columns]
        );
        if let Some(magnitude) = &self.magnitude {
            ensure!(
                [(rows, 1), (1, columns)].contains(&magnitude.matrix_shape()),
                "the DoRA scale of {layer} has shape {:?}, which does not fit {shape:?}; use an undamaged LoRA",
                magnitude.shape
            );
        }
        Ok(())
    }
}

impl Update for Delta {
    fn needs_whole_columns(&self) -> bool {
        self.magnitude.as_ref().is_some_and(|magnitude| magnitude.matrix_shape().1 > 1)
    }

    fn low_rank(&self, strength: f64) -> Result<Option<LowRank>> {
        let (Decomposition::Single(Factor::Product(up, down)), None) = (&self.form, &self.magnitude) else {
            return Ok(None);
        };
        Ok(Some(LowRank { up: (up.matrix()? * (self.scale * strength))?, down: down.matrix()? }))
    }

    fn prepare(&self, strength: f64) -> Result<Merge<'_>> {
        let Self { form, scale, magnitude, .. } = self;
        let Some(magnitude) = magnitude else {
            let delta = form.times(scale * strength)?;
            return Ok(Box::new(move |weight, rows| weight + delta(rows)?));
        };
        // DoRA keeps the direction of the sum and sets its length. The strength blends that with the weight.
        let delta = form.times(*scale)?;
        Ok(Box::new(move |weight, rows| {
            let sum = (&weight + delta(rows.clone())?)?;
            let (wanted, axis) = if self.needs_whole_columns() { (0..1, 0) } else { (rows, 1) };
            let length = (sum.sqr()?.sum_keepdim(axis)?.sqrt()? + f64::from(f32::EPSILON))?;
            let factor = ((magnitude.rows(wanted)? / length)? * strength)?;
            (weight * (1.0 - strength))? + sum.broadcast_mul(&factor)?
        }))
    }
}
