//! Loading layers by name.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use animaflow_ops::{Backend, HostTensor, Linear};
use anyhow::Result;
use candle_core::{DType, Tensor};

use crate::Weights;

/// Layers that no LoRA has changed, by the names of their weights. They outlast a change of LoRAs.
#[derive(Default)]
pub struct Unpatched(Mutex<HashMap<Vec<String>, Linear>>);

impl Unpatched {
    /// Drops the layers that would be of no use in loading `weights`.
    pub(crate) fn keep(self, is_wanted: impl Fn(&[String]) -> bool) -> Self {
        let mut layers = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        layers.retain(|names, _| is_wanted(names));
        Self(layers.into())
    }

    fn get(&self, names: Vec<String>, load: impl FnOnce(&[String]) -> Result<Linear>) -> Result<Linear> {
        let mut layers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let layer = layers.get(&names).cloned().map_or_else(|| load(&names), Ok)?;
        layers.insert(names, layer.clone());
        Ok(layer)
    }
}

/// A place in a checkpoint's tree of names, and the backend that its layers go to.
#[derive(Clone)]
pub struct Scope<'a> {
    pub backend: &'a Backend,
    weights: &'a Weights,
    /// The weights that are kept in 8 bits.
    int8: Option<&'a BTreeSet<&'a str>>,
    unpatched: Option<&'a Unpatched>,
    path: String,
}

impl<'a> Scope<'a> {
    pub fn new(weights: &'a Weights, backend: &'a Backend) -> Self {
        Self { backend, weights, int8: None, unpatched: None, path: String::new() }
    }

    pub fn with(self, int8: Option<&'a BTreeSet<&'a str>>, unpatched: &'a Unpatched) -> Self {
        Self { int8, unpatched: Some(unpatched), ..self }
    }

    pub fn at(&self, name: impl Display) -> Self {
        Self { path: format!("{}{name}.", self.path), ..*self }
    }

    /// The numbered scopes under `name`.
    pub fn each(&self, name: &str) -> impl Iterator<Item = Self> {
        (0..self.weights.count(&format!("{}{name}", self.path))).map(move |index| self.at(name).at(index))
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.weights.shape(&format!("{}{name}", self.path))
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    pub fn host(&self, name: &str) -> Result<HostTensor> {
        self.weights.get(&format!("{}{name}", self.path))
    }

    /// A norm's parameters, flat and in f32.
    pub fn vector(&self, name: &str) -> Result<Tensor> {
        Ok(self.host(name)?.to_tensor(self.backend.device(), DType::F32)?.flatten_all()?)
    }

    /// A layer's weight with its LoRAs added.
    pub fn matrix(&self, name: &str) -> Result<HostTensor> {
        let dtype = self.backend.precision().dtype();
        Ok(self.weights.matrix(&format!("{}{name}.weight", self.path), dtype)?.on_host(dtype)?)
    }

    /// A linear layer or a 1×1 convolution, with its bias if it has one.
    pub fn linear(&self, name: &str) -> Result<Linear> {
        let layer = self.at(name);
        match layer.has("bias") {
            true => self.layer(&[format!("{}weight", layer.path)], Some(&layer.host("bias")?)),
            false => self.stacked(&[name]),
        }
    }

    /// Layers without bias that read the same input, as one product.
    pub fn stacked(&self, names: &[impl Display]) -> Result<Linear> {
        let names: Vec<_> = names.iter().map(|name| format!("{}{name}.weight", self.path)).collect();
        match self.unpatched.filter(|_| !names.iter().any(|name| self.weights.is_patched(name))) {
            Some(unpatched) => unpatched.get(names, |names| self.layer(names, None)),
            None => self.layer(&names, None),
        }
    }

    fn layer(&self, names: &[String], bias: Option<&HostTensor>) -> Result<Linear> {
        let in_8_bits = names.iter().filter(|name| self.int8.is_some_and(|int8| int8.contains(name.as_str())));
        let codes = in_8_bits.map(|name| self.weights.int8(name)).collect::<Result<Vec<_>>>()?;
        if codes.is_empty() {
            let stack = names.iter().map(|name| self.weights.matrix(name, self.backend.precision().dtype()));
            return Ok(Linear::merged(self.backend, &stack.collect::<Result<Vec<_>>>()?, bias)?);
        }
        if codes.len() == names.len() && codes.iter().all(|part| part.group() == codes[0].group()) {
            return Ok(Linear::int8(self.backend, &codes, bias)?);
        }
        Ok(Linear::side_by_side(names.chunks(1).map(|name| self.layer(name, None)).collect::<Result<_>>()?))
    }
}
