//! ComfyUI's FP8 and INT8 layers: a weight, the tensors that scale it, and a description in JSON.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use serde::Deserialize;

use super::header::not_read;
use super::stored::{INT8, NumberFormat, StoredTensor};
use super::weight::Weight;

const DEFAULT_GROUP: usize = 256;

/// A layer's `comfy_quant` tensor, or its entry in the header's table.
#[derive(Clone, Default, Deserialize)]
struct Description {
    format: Option<String>,
    #[serde(flatten)]
    rotation: Rotation,
    /// Some writers put the rotation here.
    #[serde(default)]
    params: Rotation,
}

#[derive(Clone, Default, Deserialize)]
struct Rotation {
    convrot: Option<bool>,
    convrot_groupsize: Option<usize>,
}

#[derive(Deserialize)]
struct QuantisationMetadata {
    layers: HashMap<String, Description>,
}

/// Joins each weight with its scale. What belongs to no weight stays a tensor of its own, for the layout to refuse.
pub fn assemble(
    mut tensors: BTreeMap<&str, &StoredTensor>,
    notes: &HashMap<String, String>,
    prefix: &str,
) -> Result<BTreeMap<String, Weight>> {
    let table =
        notes.get("_quantization_metadata").map(|text| serde_json::from_str::<QuantisationMetadata>(text)).transpose();
    let table = table.ok().context("the header's _quantization_metadata is damaged; download the file again")?;
    let listed = |layer: &str| {
        // The table was written before or after the tensors got their prefix.
        let prefixes = [prefix, "", "model.diffusion_model.", "diffusion_model.", "net."];
        prefixes.iter().find_map(|prefix| table.as_ref()?.layers.get(&format!("{prefix}{layer}")).cloned())
    };
    let layers: Vec<&str> = tensors.keys().filter_map(|name| name.strip_suffix(".weight")).collect();
    let mut weights = BTreeMap::new();
    for layer in layers {
        let mut take = |ending: &str| tensors.remove(format!("{layer}.{ending}").as_str());
        let Some(stored) = take("weight") else { continue };
        let name = format!("{prefix}{layer}.weight");
        let scale = take("weight_scale").or_else(|| take("scale_weight"));
        let own = take("comfy_quant").map(|text| serde_json::from_slice::<Description>(&text.bytes)).transpose();
        let own = own
            .ok()
            .with_context(|| format!("the tensor {prefix}{layer}.comfy_quant is damaged; download it again"))?;
        let description = listed(layer).or(own);
        ensure!(
            description.is_some() || table.is_none() || stored.encoding != INT8,
            "the INT8 tensor {name} is not in the header's _quantization_metadata; use a file as its quantiser wrote it"
        );
        weights.insert(format!("{layer}.weight"), weight(&name, stored, scale, description.unwrap_or_default())?);
    }
    for (name, stored) in tensors {
        weights.insert(name.to_owned(), weight(&format!("{prefix}{name}"), stored, None, Description::default())?);
    }
    Ok(weights)
}

fn weight(name: &str, stored: &StoredTensor, scale: Option<&StoredTensor>, description: Description) -> Result<Weight> {
    let Description { format, rotation, params } = description;
    match format.as_deref() {
        None | Some("float8_e4m3fn" | "float8_e5m2" | "int8_tensorwise") => {}
        Some(other) => bail!(not_read(name, other.to_uppercase().escape_debug().take(40).collect::<String>())),
    }
    ensure!(stored.is_float() || stored.encoding == INT8, not_read(name, format!("the type {}", stored.encoding)));
    let (rows, columns) = stored.matrix_shape();
    match scale {
        Some(scale) => {
            let exponents = matches!(scale.encoding, NumberFormat::Plain(Dtype::U8 | Dtype::F8_E8M0));
            ensure!(!exponents, not_read(name, "MXFP8"));
            let fits = scale.is_float() && [(1, 1), (rows, 1)].contains(&scale.matrix_shape());
            ensure!(
                fits,
                not_read(name, format!("a block-wise format ({} scales, {:?})", scale.encoding, scale.shape))
            );
        }
        None => ensure!(stored.encoding != INT8, "the INT8 tensor {name} has no weight_scale; use a complete file"),
    }
    let group = rotation.convrot_groupsize.or(params.convrot_groupsize).unwrap_or(DEFAULT_GROUP);
    let rotation = rotation.convrot.or(params.convrot).unwrap_or(false).then_some(group);
    if let Some(group) = rotation {
        let power_of_four = group >= 4 && group.is_power_of_two() && group.ilog2().is_multiple_of(2);
        ensure!(
            power_of_four && columns.is_multiple_of(group),
            "the tensor {name} has {columns} columns, which ConvRot cannot turn in groups of {group}; use another file"
        );
    }
    Ok(Weight { stored: stored.clone(), scale: scale.cloned(), rotation, patches: Vec::new() })
}
