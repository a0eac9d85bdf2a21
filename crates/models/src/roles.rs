//! The five files of a model, by what each is for.

use std::ops::{Index, IndexMut};

use animaflow_anima::{Part, Source, Weights};
use animaflow_files::Blame;
use anyhow::Result;

#[derive(Clone, Debug, PartialEq)]
pub struct ModelFiles<T = Source> {
    pub dit: T,
    pub text_encoder: T,
    pub vae: T,
    pub qwen_tokenizer: T,
    pub t5_tokenizer: T,
}

impl<T> ModelFiles<T> {
    /// Stored identities depend on this order.
    pub fn each(&self) -> impl Iterator<Item = &T> {
        [&self.dit, &self.text_encoder, &self.vae, &self.qwen_tokenizer, &self.t5_tokenizer].into_iter()
    }

    pub fn map<U>(&self, mut change: impl FnMut(&T) -> U) -> ModelFiles<U> {
        ModelFiles {
            dit: change(&self.dit),
            text_encoder: change(&self.text_encoder),
            vae: change(&self.vae),
            qwen_tokenizer: change(&self.qwen_tokenizer),
            t5_tokenizer: change(&self.t5_tokenizer),
        }
    }
}

impl ModelFiles {
    /// Every file that a picture depends on.
    pub fn all(&self) -> Result<Vec<Source>> {
        let dit = Weights::open(&self.dit, Part::Dit).blame_input()?;
        Ok(self.each().chain(dit.adapter_file()).cloned().collect())
    }
}

impl<T> Index<Part> for ModelFiles<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        match part {
            Part::Dit => &self.dit,
            Part::TextEncoder => &self.text_encoder,
            Part::Vae => &self.vae,
        }
    }
}

impl<T> IndexMut<Part> for ModelFiles<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        match part {
            Part::Dit => &mut self.dit,
            Part::TextEncoder => &mut self.text_encoder,
            Part::Vae => &mut self.vae,
        }
    }
}
