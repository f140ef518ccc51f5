"""The models and inputs in the folder beside the checkout."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"../shared/{relative} is absent")
    return path


def model_path(name):
    return shared(f"models/{name}" if "." in name else f"models/{name}.tflite")


def photo_for(info, name="grace_hopper.bmp"):
    """A photo as a MobileNet wants it: bytes as they are, or floats in [-1, 1]."""
    pixels = np.asarray(Image.open(shared(f"inputs/photos/{name}")).convert("RGB").resize(info.shape[2:0:-1]))[None]
    return pixels if info.dtype == np.uint8 else info.quantize(pixels / 127.5 - 1)
