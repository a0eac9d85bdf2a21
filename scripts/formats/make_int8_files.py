#!/usr/bin/env python3
"""Writes crates/anima/tests/data/int8_expected.safetensors: the tiny INT8 files, run in 8 bits by comfy-kitchen in f32.

pip install torch torchvision diffusers transformers comfy-kitchen
"""

import json
from functools import partial
from pathlib import Path

import comfy_kitchen
import tiny
import torch
from comfy_kitchen.tensor import QuantizedTensor
from diffusers.loaders.single_file_utils import convert_cosmos_transformer_checkpoint_to_diffusers
from safetensors.torch import load_file, save_file
from tiny import Tensors
from torch import Tensor

DATA = Path(__file__).resolve().parents[2] / "crates/anima/tests/data"


def int8_linear(codes: Tensor, scales: Tensor, group: int | None, x: Tensor) -> Tensor:
    rotation = {"convrot": True, "convrot_groupsize": group} if group else {}
    result: Tensor = comfy_kitchen.int8_linear(x, codes, scales, out_dtype=torch.float32, **rotation)
    return result


def velocity(name: str) -> Tensor:
    """The layers of the block run in 8 bits. The file's other INT8 layers are dequantised."""
    stored = {key.removeprefix("net."): value for key, value in load_file(DATA / f"{name}.safetensors").items()}
    weights = {key: value.float() for key, value in stored.items() if key.endswith(("weight", "bias"))}
    weights |= {
        key: value.float() for key, value in load_file(DATA / "diffusers/text_encoder/model.safetensors").items()
    }
    products = {}
    for layer in [key.removesuffix(".comfy_quant") for key in stored if key.endswith(".comfy_quant")]:
        codes, scales = stored[f"{layer}.weight"], stored[f"{layer}.weight_scale"]
        group = json.loads(bytes(stored[f"{layer}.comfy_quant"].tolist())).get("convrot_groupsize")
        unrotated = QuantizedTensor.from_float(
            codes.float(), "TensorWiseINT8Layout", per_channel=True, convrot=bool(group), convrot_groupsize=group or 256
        )
        unrotated._qdata.copy_(codes)
        unrotated._params.scale.copy_(scales)
        weights[f"{layer}.weight"] = unrotated.dequantize()
        if layer.startswith("blocks."):
            (theirs,) = convert_cosmos_transformer_checkpoint_to_diffusers({f"{layer}.weight": codes})
            products[theirs.removesuffix(".weight")] = partial(int8_linear, codes, scales, group)
    networks = tiny.Networks.of(weights)
    for layer, product in products.items():
        networks.transformer.get_submodule(layer).forward = product
    return networks.velocity()


def one_layer() -> Tensors:
    """A float layer that comfy-kitchen quantises, on inputs with outliers."""
    weight, x = torch.randn(24, 512).bfloat16(), torch.randn(9, 512) * (1 + 30 * (torch.rand(512) < 0.01))
    stored = QuantizedTensor.from_float(
        weight.float(), "TensorWiseINT8Layout", per_channel=True, convrot=True
    ).state_dict("weight")
    return {"weight": weight, "x": x, "product": int8_linear(stored["weight"], stored["weight_scale"], 256, x)}


def main() -> None:
    # No value of this seed lies so near a tie that the order of a sum decides its code.
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    save_file(
        one_layer() | {name: velocity(name) for name in ("int8", "int8_convrot")}, DATA / "int8_expected.safetensors"
    )


if __name__ == "__main__":
    main()
