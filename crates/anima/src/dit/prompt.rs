//! What a block's cross-attention attends to: one text, or several with the same queries, for regions and for NAG.

use animaflow_ops::Keys;
use candle_core::{DType, Result, Tensor};

use super::Dit;
use crate::layers::CrossAttention;

/// A shorter context is followed by rows of zeros up to this length, which the blocks attend to.
pub const CONTEXT_LENGTH: usize = 512;
/// Keeps NAG from dividing by 0.
const LEAST_NORM: f64 = 1e-6;

/// The adapter's output for one text.
#[derive(Clone)]
pub struct Context {
    rows: Tensor,
    /// What each row's key is multiplied by, if any is flipped.
    signs: Option<Vec<f32>>,
}

impl Context {
    pub fn new(rows: Tensor) -> Self {
        Self { rows, signs: None }
    }

    /// A negative weight has reversed its row's key and value. This turns the key back, so that the word draws attention
    /// as usual and its value is subtracted.
    pub fn with_flipped(self, weights: &[f32]) -> Self {
        let signs = weights.iter().map(|weight| weight.signum());
        Self { signs: weights.iter().any(|&weight| weight < 0.0).then(|| signs.collect()), ..self }
    }
}

/// Normalized Attention Guidance (Chen et al., 2025), which guides within each cross-attention and needs no second pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nag {
    pub scale: f64,
    /// The most that guidance may multiply a token's norm by.
    pub tau: f64,
    /// The guided result's share.
    pub alpha: f64,
}

/// What one velocity is asked under.
#[derive(Clone)]
pub struct Prompt {
    pub context: Context,
    /// Each with its share of every token, row by row. What they leave is the share of `context`.
    pub regions: Vec<(Context, Vec<f32>)>,
    /// With the negative.
    pub nag: Option<(Context, Nag)>,
}

impl From<Context> for Prompt {
    fn from(context: Context) -> Self {
        Self { context, regions: Vec::new(), nag: None }
    }
}

/// A prompt on the device: each block's keys and values of each of its texts.
pub struct Conditioning {
    main: Vec<Keys>,
    /// The shares are `[tokens, 1]`.
    main_share: Option<Tensor>,
    regions: Vec<(Vec<Keys>, Tensor)>,
    nag: Option<(Vec<Keys>, Nag)>,
}

impl Conditioning {
    pub(super) fn new(dit: &Dit, Prompt { context, regions, nag }: &Prompt) -> Result<Self> {
        let on_device = |x: &Tensor| x.to_device(dit.backend.device())?.to_dtype(dit.backend.activations());
        let column = |values: &[f32]| on_device(&Tensor::from_slice(values, (values.len(), 1), context.rows.device())?);
        let keys = |Context { rows, signs }: &Context| {
            let (rows, padding) = (on_device(rows)?, CONTEXT_LENGTH.saturating_sub(rows.dim(0)?));
            let signs = signs.as_deref().map(column).transpose()?;
            let of_block = |attention: &CrossAttention| attention.keys(&rows, signs.as_ref(), None, padding);
            dit.blocks.iter().map(|block| of_block(&block.cross_attn)).collect::<Result<Vec<_>>>()
        };
        let left_over = |token| 1.0 - regions.iter().map(|(_, shares)| &shares[token]).sum::<f32>();
        let main_share = regions.first().map(|(_, shares)| Vec::from_iter((0..shares.len()).map(left_over)));
        Ok(Self {
            main: keys(context)?,
            main_share: main_share.as_deref().map(column).transpose()?,
            regions: regions.iter().map(|(text, shares)| Ok((keys(text)?, column(shares)?))).collect::<Result<_>>()?,
            nag: nag.as_ref().map(|(negative, nag)| keys(negative).map(|keys| (keys, *nag))).transpose()?,
        })
    }

    /// A block's cross-attention. The texts are mixed before its output projection, which then runs once.
    pub(super) fn attend(&self, block: usize, attention: &CrossAttention, queries: &Tensor) -> Result<Tensor> {
        if self.regions.is_empty() && self.nag.is_none() {
            return attention.attend(queries, None, &self.main[block]);
        }
        attention.attend_to_several(queries, |attend| {
            let mut mixed = attend(&self.main[block])?;
            if let Some(share) = &self.main_share {
                mixed = mixed.broadcast_mul(share)?;
            }
            for (keys, share) in &self.regions {
                mixed = (mixed + attend(&keys[block])?.broadcast_mul(share)?)?;
            }
            match &self.nag {
                Some((negative, nag)) => nag.guide(&mixed, &attend(&negative[block])?),
                None => Ok(mixed),
            }
        })
    }
}

impl Nag {
    /// `g = p + scale · (p − n)`, shortened to at most `tau` times the norm of `p`, and blended with `p`.
    fn guide(self, positive: &Tensor, negative: &Tensor) -> Result<Tensor> {
        let norm = |x: &Tensor| x.abs()?.to_dtype(DType::F32)?.sum_keepdim(1);
        // This is g / (1 + scale), which saves a pass and cannot overflow in f16.
        let guided = (positive - (negative * (self.scale / (1.0 + self.scale)))?)?;
        let longest = norm(positive)?.affine(self.tau, self.tau * LEAST_NORM)?;
        let shortening = (&longest / (norm(&guided)? * (1.0 + self.scale))?.maximum(&longest)?)?;
        let share = (shortening * (self.alpha * (1.0 + self.scale)))?.to_dtype(guided.dtype())?;
        guided.broadcast_mul(&share)? + (positive * (1.0 - self.alpha))?
    }
}
