"""Fit models/demo/preview.json: the linear map from a latent cell to the mean colour of its 8x8 pixels.

python scripts/demo/fit_preview.py target/release/animaflow
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parent.parent.parent


def main() -> None:
    captions = ROOT / "crates/cli/tests/data/demo/held_out.txt"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--model", "demo", "--steps", "8", "--save-latent", "--no-config"]
        subprocess.run([sys.argv[1], "batch", str(captions), "-o", folder, *flags], check=True, capture_output=True)
        pictures = sorted(Path(folder).glob("*.png"))
        latents = [load_file(path.with_suffix(".latent.safetensors"))["latent"].reshape(16, -1).T for path in pictures]
        cells = [np.asarray(Image.open(path).reduce(8)).reshape(-1, 3) / 127.5 - 1 for path in pictures]
    channels, colours = np.concatenate(latents), np.concatenate(cells)
    inputs = np.column_stack([channels, np.ones(len(channels))])
    palette = np.linalg.lstsq(inputs, colours, rcond=None)[0]
    print(f"explains {1 - (inputs @ palette - colours).var() / colours.var():.1%} of the variance")
    (ROOT / "models/demo/preview.json").write_text(json.dumps(palette.round(4).tolist()) + "\n")


if __name__ == "__main__":
    main()
