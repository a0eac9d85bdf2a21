//! Reading the header of a safetensors, GGUF or PyTorch file.

use std::collections::BTreeMap;

use animaflow_ops::Bytes;
use anyhow::{Context, Result, anyhow, ensure};
use safetensors::{SafeTensorError, SafeTensors};

use super::header::{CUT_SHORT, Header, MAX_AXES, MAX_NAME_BYTES, MAX_TENSORS};
use super::stored::{NumberFormat, StoredTensor};
use super::{gguf, pth};
use crate::Source;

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
