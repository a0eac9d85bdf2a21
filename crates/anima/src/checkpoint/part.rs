//! The three networks, and how each is recognised among a file's tensor names.

use std::fmt;

use super::names::Naming;

/// One of the three networks. An all-in-one file holds them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// With the adapter.
    Dit,
    TextEncoder,
    Vae,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Dit, Self::TextEncoder, Self::Vae];

    /// Tensors that only this part has. What stands before one is the part's prefix.
    pub(super) fn markers(self) -> [(&'static str, Naming); 3] {
        let (own, other_own, foreign) = match self {
            Self::Dit => (
                "x_embedder.proj.1.weight",
                "final_layer.linear.weight",
                ("time_embed.t_embedder.linear_1.weight", Naming::DiffusersDit),
            ),
            Self::TextEncoder => {
                ("embed_tokens.weight", "layers.0.input_layernorm.weight", ("token_embd.weight", Naming::LlamaCpp))
            }
            Self::Vae => (
                "decoder.head.0.gamma",
                "decoder.middle.1.to_qkv.weight",
                ("decoder.norm_out.gamma", Naming::DiffusersVae),
            ),
        };
        [(own, Naming::Own), (other_own, Naming::Own), foreign]
    }

    /// This part's prefix and way of naming, if it is among `names`.
    pub(super) fn find<'a>(self, names: impl Iterator<Item = &'a String> + Clone) -> Option<(&'a str, Naming)> {
        let whole = |prefix: &&str| prefix.is_empty() || prefix.ends_with('.');
        let prefix = |marker| names.clone().filter_map(|name| name.strip_suffix(marker)).find(whole);
        self.markers().into_iter().find_map(|(marker, naming)| Some((prefix(marker)?, naming)))
    }

    pub fn flag(self) -> &'static str {
        match self {
            Self::Dit => "--dit",
            Self::TextEncoder => "--text-encoder",
            Self::Vae => "--vae",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Dit => "diffusion model",
            Self::TextEncoder => "text encoder",
            Self::Vae => "VAE",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.noun())
    }
}
