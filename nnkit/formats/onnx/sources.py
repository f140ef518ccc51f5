"""The PyTorch module that an exporter says a node came from."""

import itertools
import re

from onnx import NodeProto


def module_path(node: NodeProto) -> str:
    """Today's exporter lists the enclosing modules, and then the node. The older one puts them in the node's name."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return "".join(re.findall(r"'([^']*)'", str(entry.value))[-2:-1])
    scopes = str(node.name).split("/")[1:-1] if str(node.name).startswith("/") else []
    # An item of a Sequential repeats its parent's name.
    return ".".join(scope for scope, inner in itertools.pairwise([*scopes, ""]) if not inner.startswith(f"{scope}."))
