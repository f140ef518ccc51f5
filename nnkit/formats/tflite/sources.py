"""The PyTorch module that litert-torch says a layer came from."""

import re

from nnkit.graph import Layer
from nnkit.ops import Trait

SCOPE = r"(?:[\w<>]+\.)+_*[^\W_]+(?:_(\w+))?"  # a class's full name, and then the submodule's own


def module_path(layer: Layer) -> str:
    """A fused layer lists the scopes of all that went into it, from its last step back to the one with weights."""
    *fused, _ = layer.name.split(";")
    if not (fused := [scopes for scopes in fused if scopes]):
        return ""
    scopes = fused[-1 if Trait.HAS_WEIGHTS in layer.attributes.traits else 0].split("/")
    found = [re.fullmatch(SCOPE, scope) for scope in scopes]
    return ".".join(one[1] for one in found[1:] if one and one[1]) if all(found) else ""
