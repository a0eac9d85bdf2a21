//! What diffusers and llama.cpp call our tensors. Our own names are ComfyUI's.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    Own,
    DiffusersDit,
    DiffusersVae,
    LlamaCpp,
}

/// A piece of the other program's name, and what replaces it. A `^` ties the piece to the name's start. Rules apply in order.
type Rules = [(&'static str, &'static str)];

const DIFFUSERS_DIT: &Rules = &[
    ("^.transformer_blocks.", "^.blocks."),
    ("^.patch_embed.proj.", "^.x_embedder.proj.1."),
    ("^.time_embed.t_embedder.", "^.t_embedder.1."),
    ("^.time_embed.norm.", "^.t_embedding_norm."),
    ("^.norm_out.linear_", "^.final_layer.adaln_modulation."),
    ("^.proj_out.", "^.final_layer.linear."),
    (".norm1.linear_", ".adaln_modulation_self_attn."),
    (".norm2.linear_", ".adaln_modulation_cross_attn."),
    (".norm3.linear_", ".adaln_modulation_mlp."),
    (".attn1.", ".self_attn."),
    (".attn2.", ".cross_attn."),
    (".to_q.", ".q_proj."),
    (".to_k.", ".k_proj."),
    (".to_v.", ".v_proj."),
    (".to_out.0.", ".output_proj."),
    (".norm_q.", ".q_norm."),
    (".norm_k.", ".k_norm."),
    (".ff.net.0.proj.", ".mlp.layer1."),
    (".ff.net.2.", ".mlp.layer2."),
];

const DIFFUSERS_VAE: &Rules = &[
    (".norm1.", ".residual.0."),
    (".conv1.", ".residual.2."),
    (".norm2.", ".residual.3."),
    (".conv2.", ".residual.6."),
    (".conv_shortcut.", ".shortcut."),
    (".conv_in.", ".conv1."),
    (".norm_out.", ".head.0."),
    (".conv_out.", ".head.2."),
    (".mid_block.resnets.0.", ".middle.0."),
    (".mid_block.attentions.0.", ".middle.1."),
    (".mid_block.resnets.1.", ".middle.2."),
    (".down_blocks.", ".downsamples."),
    ("^.quant_conv.", "^.conv1."),
    ("^.post_quant_conv.", "^.conv2."),
];

const LLAMA_CPP: &Rules = &[
    ("^.token_embd.", "^.embed_tokens."),
    ("^.output_norm.", "^.norm."),
    ("^.output.", "^.lm_head."),
    ("^.blk.", "^.layers."),
    (".attn_norm.", ".input_layernorm."),
    (".attn_q.", ".self_attn.q_proj."),
    (".attn_k.", ".self_attn.k_proj."),
    (".attn_v.", ".self_attn.v_proj."),
    (".attn_output.", ".self_attn.o_proj."),
    (".attn_q_norm.", ".self_attn.q_norm."),
    (".attn_k_norm.", ".self_attn.k_norm."),
    (".ffn_norm.", ".post_attention_layernorm."),
    (".ffn_gate.", ".mlp.gate_proj."),
    (".ffn_up.", ".mlp.up_proj."),
    (".ffn_down.", ".mlp.down_proj."),
];

impl Naming {
    /// Our names for all the tensors of one network, in the same order.
    pub fn translate(self, names: &[&str]) -> Vec<String> {
        let stage_blocks = count(names.iter().copied(), "decoder.up_blocks.0.resnets");
        let ours = |&name: &&str| match self {
            Self::Own => name.to_owned(),
            Self::DiffusersDit => rewrite(name, DIFFUSERS_DIT.iter().copied()),
            Self::LlamaCpp => rewrite(name, LLAMA_CPP.iter().copied()),
            Self::DiffusersVae => {
                rewrite(without_stages(name, stage_blocks).as_deref().unwrap_or(name), DIFFUSERS_VAE.iter().copied())
            }
        };
        names.iter().map(ours).collect()
    }
}

/// How many different numbers follow `prefix`.
pub fn count<'a>(names: impl Iterator<Item = &'a str>, prefix: &str) -> usize {
    let index = |name: &str| name.strip_prefix(prefix)?.strip_prefix('.')?.split('.').next()?.parse::<usize>().ok();
    names.filter_map(index).collect::<BTreeSet<_>>().len()
}

/// The name in diffusers of a tensor of the DiT proper.
pub fn in_diffusers(name: &str) -> String {
    rewrite(name, DIFFUSERS_DIT.iter().map(|&(theirs, ours)| (ours, theirs)))
}

fn rewrite(name: &str, rules: impl Iterator<Item = (&'static str, &'static str)>) -> String {
    let anchored = rules.fold(format!("^.{name}"), |name, (from, to)| name.replacen(from, to, 1));
    anchored.trim_start_matches("^.").to_owned()
}

/// diffusers groups the decoder's layers into stages, where ours are numbered straight through.
fn without_stages(name: &str, stage_blocks: usize) -> Option<String> {
    let [stage, kind, index, rest] = name.strip_prefix("decoder.up_blocks.")?.splitn(4, '.').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let within = match (kind, index) {
        ("resnets", _) => index.parse::<u8>().ok()?.into(),
        ("upsamplers", "0") => stage_blocks,
        _ => return None,
    };
    Some(format!("decoder.upsamples.{}.{rest}", usize::from(stage.parse::<u8>().ok()?) * (stage_blocks + 1) + within))
}
