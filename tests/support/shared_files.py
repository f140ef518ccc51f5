"""The models and inputs in the folder beside the checkout."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnkit as nk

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


def all_models():
    """Every model's file name. Where there are none, one name that makes its test skip or fail."""
    return sorted(path.name for path in (SHARED / "models").glob("*.*") if path.suffix != ".json") or ["absent"]


def load_shared(name):
    """The network, with the shapes that the index gives for dynamic inputs."""
    path = model_path(name)
    index = {entry["file"]: entry for entry in json.loads(shared("models/index.json").read_text())}
    return nk.load(path, shapes=index[path.name].get("shapes"))
