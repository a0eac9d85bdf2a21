"""Teaches a copy of the demo model pictures of half the size too, so that coarse steps can be judged on it.

The copy is not shipped. Run this again to resume.
"""

import argparse
from pathlib import Path
from random import Random

import torch
from captions import partial_claim, training_scenes, wording
from dit import Dit
from export import export
from fitting import Plan, fit
from golden import weights
from text import Text
from torch import Tensor, nn
from torch.nn import functional
from train_dit import adam_rate, dents, encoded, figure_targets, near_figures, outline_weights, random_sigmas
from train_vae import pictures
from vae import Vae

STEPS = 5000
SCENES = 8000
FULL_BATCH = 12
HALF_BATCH = 36


def load(network: nn.Module, file: Path, prefix: str) -> None:
    stored = weights(file, prefix)
    network.load_state_dict({name: stored[name].reshape(own.shape) for name, own in network.state_dict().items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the exported model, such as models/demo")
    parser.add_argument("checkpoints", type=Path, help="folder for the state of training")
    parser.add_argument("output", type=Path, help="folder for the copy")
    arguments = parser.parse_args()
    arguments.checkpoints.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    text, dit, vae = Text(), Dit(), Vae()
    load(text.qwen, arguments.model / "text_encoder.safetensors", "model.")
    load(text.adapter, arguments.model / "dit.safetensors", "net.llm_adapter.")
    load(dit, arguments.model / "dit.safetensors", "net.")
    load(vae, arguments.model / "vae.safetensors", "")

    scenes = training_scenes(SCENES, "dit")
    full = encoded(scenes, vae, arguments.checkpoints / "latents.pt")
    with torch.no_grad():
        half = torch.cat([vae.encode(functional.avg_pool2d(pictures([scene]), 2)) for scene in scenes])
    geometry = torch.stack([figure_targets(scene) for scene in scenes])
    for block in dit.blocks:
        block.compile(dynamic=False)

    def flow_loss(rng: Random, latents: Tensor, count: int) -> Tensor:
        chosen = rng.sample(range(SCENES), count)
        with torch.no_grad():
            context, lengths = text([[word for word, _ in wording(partial_claim(scenes[i], rng), rng)] for i in chosen])
        clean, near = latents[chosen].float().contiguous(), near_figures(geometry[chosen])
        noise, sigma = torch.randn_like(clean), random_sigmas(count)[:, None, None, None]
        if latents is full:
            noise += 1.5 * (1 - sigma) * dents(clean, near)
        else:
            near = functional.avg_pool2d(near, 2)
        velocity = dit(clean.lerp(noise, sigma), sigma.flatten(), context, lengths)[0]
        return (outline_weights(near, sigma) * (velocity - (noise - clean)).square()).mean()

    def losses(rng: Random, step: int) -> dict[str, Tensor]:
        return {"full": flow_loss(rng, full, FULL_BATCH), "half": flow_loss(rng, half, HALF_BATCH)}

    fit(dit, losses, Plan(STEPS, 0.004, adam_rate), arguments.checkpoints / "second_size.pt")
    export(text, dit, vae, arguments.output)


if __name__ == "__main__":
    main()
