//! A model file's table of contents, whatever its container.

use std::collections::{BTreeMap, HashMap};

use animaflow_ops::Bytes;
use anyhow::{Context, Result, anyhow, bail, ensure};
use safetensors::{SafeTensorError, SafeTensors};

use super::stored::{NumberFormat, StoredTensor};
use super::{Part, gguf, pth};
use crate::Source;

/// An all-in-one file with scales for every layer has about 3000.
pub const MAX_TENSORS: usize = 1 << 16;
pub const MAX_NAME_BYTES: usize = 512;
pub const MAX_AXES: usize = 8;

pub const CUT_SHORT: &str = "the file is cut short or damaged: its size is not what its header says; download it again";

pub struct Header {
    pub tensors: BTreeMap<String, StoredTensor>,
    /// The free text that a file may carry.
    pub notes: HashMap<String, String>,
}

impl Header {
    pub fn read(source: &Source) -> Result<Self> {
        Self::parse(&source.bytes()?).with_context(|| source.to_string())
    }

    /// As [`read`](Self::read), with the whole file in memory.
    pub fn of_a_copy(source: &Source) -> Result<Self> {
        Self::parse(&source.bytes()?.to_vec().into()).with_context(|| source.to_string())
    }

    /// As [`read`](Self::read), for the small networks that people also have as `.pth`.
    pub fn read_with_pth(source: &Source) -> Result<Self> {
        let bytes = source.bytes()?;
        let header =
            if pth::is_pth(&bytes) { pth::header(&bytes).and_then(Self::printable) } else { Self::parse(&bytes) };
        header.with_context(|| source.to_string())
    }

    fn parse(bytes: &Bytes) -> Result<Self> {
        if bytes.starts_with(gguf::MAGIC) { gguf::header(bytes) } else { Self::from_safetensors(bytes) }?.printable()
    }

    fn printable(self) -> Result<Self> {
        // Names are quoted in messages, which are one line each.
        let printable = |name: &String| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control);
        ensure!(
            self.tensors.keys().all(printable),
            "a tensor's name has control characters or over {MAX_NAME_BYTES} bytes; download the file again"
        );
        Ok(self)
    }

    fn from_safetensors(bytes: &Bytes) -> Result<Self> {
        let (length, header) = SafeTensors::read_metadata(bytes).map_err(|cause| explain(bytes, cause))?;
        let (data, infos) = (size_of::<u64>() + length, header.tensors());
        ensure!(infos.len() <= MAX_TENSORS, "the file has over {MAX_TENSORS} tensors; name a model of Anima's");
        let mut tensors = BTreeMap::new();
        for (name, info) in infos {
            ensure!(info.shape.len() <= MAX_AXES, "a tensor has over {MAX_AXES} axes; download the file again");
            let bytes = bytes.slice(data + info.data_offsets.0..data + info.data_offsets.1).context(CUT_SHORT)?;
            tensors.insert(
                name,
                StoredTensor { encoding: NumberFormat::Plain(info.dtype), shape: info.shape.clone(), bytes },
            );
        }
        Ok(Self { tensors, notes: header.metadata().clone().unwrap_or_default() })
    }

    /// The networks that the file holds.
    pub fn parts(&self) -> Vec<Part> {
        Part::ALL.into_iter().filter(|part| part.find(self.tensors.keys()).is_some()).collect()
    }

    /// Refuses a file that is plainly something other than `wanted`, and says which option takes it.
    pub fn refuse_other_than(&self, wanted: &str) -> Result<()> {
        const SIGNS: [(&[&str], &str, &str); 2] = [
            (&["lllite_"], "ControlNet-LLLite", "--control"),
            (&["lora_", "lora.", ".lokr_", ".hada_", ".diff_b", ".dora_scale"], "LoRA", "--lora"),
        ];
        let has = |sign: &&str| self.tensors.keys().any(|name| name.contains(sign));
        let network = self.parts().first().map(|part| (part.noun(), part.flag()));
        let other = SIGNS.into_iter().find(|(signs, ..)| signs.iter().any(has)).map(|(_, noun, flag)| (noun, flag));
        match network.or(other) {
            Some((noun, flag)) if noun != wanted => bail!("this is a {noun}, not a {wanted}; give it as {flag}"),
            _ => Ok(()),
        }
    }

    /// Refuses the quantised formats that give themselves away by a tensor's name.
    pub fn refuse_packed_formats(&self) -> Result<()> {
        const SIGNS: [(&str, &str); 4] = [
            (".weight_scale_2", "NVFP4"),
            (".weight.absmax", "bitsandbytes' NF4 or FP4"),
            (".SCB", "bitsandbytes' INT8"),
            (".qweight", "a packed 4-bit format (SVDQuant, AWQ or GPTQ)"),
        ];
        for (ending, format) in SIGNS {
            if let Some(name) = self.tensors.keys().find(|name| name.ends_with(ending)) {
                bail!(not_read(name, format));
            }
        }
        Ok(())
    }
}

pub fn not_read(tensor: &str, format: impl std::fmt::Display) -> String {
    format!("the tensor {tensor} is in {format}, which is not read; use a bf16, FP8, INT8 or GGUF Q8_0 file")
}

fn explain(bytes: &[u8], cause: SafeTensorError) -> anyhow::Error {
    match (bytes, cause) {
        (_, SafeTensorError::MetadataIncompleteBuffer | SafeTensorError::InvalidHeaderLength) => anyhow!(CUT_SHORT),
        // torch.save writes a zip archive, and before 1.6 a bare pickle.
        ([b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..], _) => anyhow!(
            "this is a PyTorch pickle (.ckpt, .pt, .pth, .bin) or a zip archive, which is not read; use a safetensors file"
        ),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            anyhow!("this is a Git LFS pointer, not the file itself; run `git lfs pull`, or download it again")
        }
        (_, cause) => {
            let cause: String = cause.to_string().escape_debug().take(200).collect();
            anyhow!("this is not a safetensors file ({cause}), nor GGUF; download it again, or name another")
        }
    }
}
