#!/usr/bin/env python3
"""Our upscalers beside spandrel's, on random weights.

files          writes crates/anima/tests/data/upscalers, for the tests
check BINARY   compares every network in every container, whole and in tiles
time BINARY    times the 6-block RRDB in both

pip install torch torchvision spandrel pillow
"""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from spandrel import ModelLoader
from spandrel.architectures.Compact import Compact
from spandrel.architectures.ESRGAN import ESRGAN
from spandrel.architectures.RCAN import RCAN
from torch import Tensor

Tensors = dict[str, Tensor]
DATA = Path(__file__).resolve().parent.parent / "crates/anima/tests/data/upscalers"
OVERLAP = 32

NETWORKS: dict[str, Callable[[], Any]] = {
    "rrdb": lambda: ESRGAN(num_filters=4, num_blocks=1),
    "rrdb_unshuffled": lambda: ESRGAN(in_nc=12, num_filters=4, num_blocks=1, shuffle_factor=2),
    "compact": lambda: Compact(num_feat=6, num_conv=2, upscale=3),
    "rcan": lambda: RCAN(scale=2, n_resgroups=2, n_resblocks=2, n_feats=8, reduction=4),
    "rcan_unshuffled": lambda: RCAN(
        scale=2, n_resgroups=1, n_resblocks=1, n_feats=8, reduction=4, norm=False, unshuffle_mod=True
    ),
}
CONTAINERS: dict[str, Callable[[Tensors, Path], None]] = {
    "safetensors": save_file,
    "zip.pth": lambda weights, path: torch.save({"params": {}, "params_ema": weights, "epoch": 3}, path),
    "legacy.pth": lambda weights, path: torch.save(weights, path, _use_new_zipfile_serialization=False),
    "strided.pth": lambda weights, path: torch.save(
        {
            f"module.{name}": torch.nn.Parameter(value.transpose(0, -1).contiguous().transpose(0, -1).float())
            for name, value in weights.items()
        },
        path,
        pickle_protocol=4,
    ),
}
# From the old names of a one-block RRDB to Real-ESRGAN's and BSRGAN's.
STYLES = [
    (r"model\.1\.sub\.0\.RDB(\d)\.(conv\d)\.0", r"body.0.rdb\1.\2", r"RRDB_trunk.0.RDB\1.\2"),
    (r"model\.1\.sub\.1", "conv_body", "trunk_conv"),
    (r"model\.0", "conv_first", "conv_first"),
    (r"model\.3", "conv_up1", "upconv1"),
    (r"model\.6", "conv_up2", "upconv2"),
    (r"model\.8", "conv_hr", "HRconv"),
    (r"model\.10", "conv_last", "conv_last"),
]


def random_weights(network: Any) -> Tensors:
    """In f16, and of a size that lets every layer show in a picture that is mostly within its range."""
    weights = network.state_dict()
    for name, value in weights.items():
        if "mean" not in name:
            value.normal_(0.1 if value.dim() == 1 else 0, 0.1 if value.dim() == 1 else value[0].numel() ** -0.5)
    last = list(weights)[-1] if "add_mean.bias" not in weights else "tail.1.bias"
    weights[last.replace("bias", "weight")] *= 0.15
    weights[last] += 0.3 * (not isinstance(network, Compact))
    return {name: value.half() for name, value in weights.items()}


def restyled(weights: Tensors, style: int) -> Tensors:
    for rule in STYLES:
        weights = {re.sub(rule[0], rule[style], name): value for name, value in weights.items()}
    return weights


def enlarged(weights: Tensors, picture: Tensor, tile: int) -> Tensor:
    """spandrel's result for [height, width, 3] in 8 bits, in tiles that are placed and blended as ComfyUI's are."""
    model = ModelLoader().load_from_state_dict({name: value.float() for name, value in weights.items()}).eval()
    x, scale = picture.permute(2, 0, 1)[None] / 255, model.scale
    sums = torch.zeros(1, 3, x.shape[2] * scale, x.shape[3] * scale)
    totals = torch.zeros_like(sums)

    def fade(length: int) -> Tensor:
        steps, width = torch.arange(length), OVERLAP * scale
        return (
            ((steps + 1) / width).clamp(max=1) * ((length - steps) / width).clamp(max=1)
            if length > width
            else torch.ones(length)
        )

    tops, lefts = (range(0, side - OVERLAP if side > tile else 1, tile - OVERLAP) for side in x.shape[2:])
    for top in tops:
        for left in lefts:
            y = model(x[..., top : top + tile, left : left + tile].clone())  # RCAN changes its input
            share = fade(y.shape[2])[:, None] * fade(y.shape[3])
            place = (..., slice(top * scale, top * scale + y.shape[2]), slice(left * scale, left * scale + y.shape[3]))
            sums[place] += y * share
            totals[place] += share
    return (255 * sums / totals)[0].permute(1, 2, 0).round().byte().contiguous()


def random_picture(height: int, width: int) -> Tensor:
    slope = torch.linspace(0, 1, height)[:, None, None] * torch.linspace(0, 1, width)[:, None]
    return (100 * torch.rand(height, width, 3) + 155 * slope).byte()


def write_files() -> None:
    DATA.mkdir(exist_ok=True)
    weights = {name: random_weights(make()) for name, make in NETWORKS.items()}
    # The two RRDBs differ in their first layer alone, so the second file holds only that.
    first = {name: value for name, value in weights["rrdb_unshuffled"].items() if name.startswith("model.0.")}
    weights["rrdb_unshuffled"] = weights["rrdb"] | first
    expected = {"tall": random_picture(133, 5), "tiled": random_picture(61, 50)}
    for name, own in weights.items():
        save_file(first if name == "rrdb_unshuffled" else own, DATA / f"{name}.safetensors")
        expected[f"{name} tall"] = enlarged(own, expected["tall"], 512)
    expected["rcan tiled"] = enlarged(weights["rcan"], expected["tiled"], 48)
    for ending, save in CONTAINERS.items():
        save(weights["compact"], DATA / f"compact.{ending}")
    save_file(expected, DATA / "expected.safetensors")


def ours(binary: Path, upscaler: Path, picture: Tensor) -> Tensor:
    given, result = upscaler.with_name("given.png"), upscaler.with_name("result.png")
    Image.fromarray(picture.numpy()).save(given)
    command: list[str | Path] = [
        binary,
        "upscale",
        given,
        "--upscaler",
        upscaler,
        "-o",
        result,
        "--overwrite",
        "--no-config",
    ]
    subprocess.run(command, check=True, capture_output=True)
    return torch.tensor(np.array(Image.open(result)))


def check(binary: Path, work: Path) -> None:
    cases = {name: random_weights(make()) for name, make in NETWORKS.items()}
    cases |= {f"rrdb in style {style}": restyled(cases["rrdb"], style) for style in (1, 2)}
    for name, weights in cases.items():
        for picture in (random_picture(37, 29), random_picture(531, 517)):
            want = enlarged(weights, picture, 512).int()
            for ending, save in CONTAINERS.items():
                save(weights, work / f"upscaler.{ending}")
                gap = (ours(binary, work / f"upscaler.{ending}", picture) - want).abs().max().item()
                print(f"{name}, {ending}, {picture.shape[1]}x{picture.shape[0]}: off by at most {gap}")
                assert gap <= 1


def compare_times(binary: Path, work: Path) -> None:
    """Ours is the whole command, with its loading and its PNG. spandrel's is the network alone."""
    weights, picture = random_weights(ESRGAN(num_blocks=6)), random_picture(384, 384)
    save_file(weights, work / "rrdb.safetensors")
    seconds: dict[str, list[float]] = {"ours": [], "spandrel": []}
    for _ in range(3):
        for name, times in seconds.items():
            start = time.perf_counter()
            ours(binary, work / "rrdb.safetensors", picture) if name == "ours" else enlarged(weights, picture, 512)
            times.append(time.perf_counter() - start)
    print({name: round(min(times), 2) for name, times in seconds.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["files", "check", "time"])
    parser.add_argument("binary", type=Path, nargs="?", default=Path("target/release/animaflow"))
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as work:
        if args.task == "files":
            write_files()
        else:
            (check if args.task == "check" else compare_times)(args.binary, Path(work))


if __name__ == "__main__":
    main()
