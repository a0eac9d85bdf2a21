//! The DiT over the many steps of one picture, which a GPU may run as a graph.

use std::rc::Rc;

use animaflow_ops::Replay;
use candle_core::{Result, Tensor};

use super::{Dit, Prompt, Scene};

pub struct Stepper<'a> {
    dit: &'a Dit,
    scene: Rc<Scene>,
    /// Which of the controls were on in the last step, and the work with those.
    replay: Option<(Vec<bool>, Replay<'a>)>,
}

impl<'a> Stepper<'a> {
    pub fn new(dit: &'a Dit, scene: Scene) -> Self {
        Self { dit, scene: Rc::new(scene), replay: None }
    }

    pub fn latent_shape(&self) -> [usize; 3] {
        self.scene.grid.latent_shape()
    }

    /// Replaces the scene's prompts. Their keys cost a small part of a step, so those of earlier prompts are not kept.
    pub fn set_prompts(&mut self, prompts: &[Prompt]) -> Result<()> {
        self.replay = None;
        let scene = Rc::get_mut(&mut self.scene).expect("only a replay shares the scene");
        scene.prompts.clear();
        scene.prompts = self.dit.condition(prompts)?;
        Ok(())
    }

    /// The f32 velocity under each of the scene's prompts.
    pub fn velocities(&mut self, latent: &Tensor, sigma: f64) -> Result<Vec<Tensor>> {
        let are_on: Vec<bool> = self.scene.controls.iter().map(|control| control.sigmas.contains(&sigma)).collect();
        let kept = self.replay.take().filter(|(were_on, _)| *were_on == are_on);
        let replay = kept.unwrap_or_else(|| (are_on.clone(), self.record(are_on)));
        self.replay.insert(replay).1.run(&[latent.clone(), self.dit.time.sinusoid(sigma)?])
    }

    fn record(&self, are_on: Vec<bool>) -> Replay<'a> {
        let (dit, scene) = (self.dit, self.scene.clone());
        // A token meets 14 width² weights in a block, and every other token twice.
        let (tokens, width) = (scene.grid.tokens() as f64, dit.width as f64);
        let multiplications =
            (scene.prompts.len() * dit.blocks.len()) as f64 * tokens * width * (14.0 * width + 2.0 * tokens);
        dit.backend.replay(multiplications, move |inputs| {
            let controls: Vec<_> =
                scene.controls.iter().zip(&are_on).filter(|(_, is_on)| **is_on).map(|(control, _)| control).collect();
            dit.forward(&inputs[0], &inputs[1], &scene, &controls)
        })
    }
}
