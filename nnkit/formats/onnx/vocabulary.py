"""Which operators a model may use."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from onnx import FunctionProto, ModelProto, NodeProto

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx import functions
from nnkit.formats.onnx.operators import CONVERTERS
from nnkit.formats.onnx.structure import label, qualified_type, with_nested
from nnkit.ops import Operator

CustomOperators = Mapping[str, Callable[..., Operator]]


class Vocabulary:
    """In order of precedence: the user's operators, the model's functions, converters, the standard's functions."""

    def __init__(self, model: ModelProto, custom: CustomOperators) -> None:
        self._custom = custom
        self._functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}

    def custom(self, node: NodeProto) -> Callable[..., Operator] | None:
        return self._custom.get(qualified_type(node)) or self._custom.get(node.op_type)

    def function(self, node: NodeProto) -> FunctionProto | None:
        return None if self.custom(node) else self._functions.get((node.domain, node.op_type, node.overload))

    def check(self, nodes: Sequence[NodeProto], opsets: functions.Opsets) -> None:
        """If any of these is unknown, lists all that are. A branch that is never taken may otherwise hold anything."""
        if all(self._knows(node, opsets) for node in nodes):
            return
        unknown: dict[str, dict[str, None]] = defaultdict(dict)
        for node in with_nested([*nodes, *(node for function in self._functions.values() for node in function.node)]):
            if not self._knows(node, opsets):
                unknown[qualified_type(node)][str(label(node))] = None
        lines = "".join(f"\n  {kind}: {', '.join(layers)}" for kind, layers in unknown.items())
        raise UnsupportedError(
            f"The model has operators that nnkit does not know:{lines}\nYou can define them with `operators=`."
        )

    def _knows(self, node: NodeProto, opsets: functions.Opsets) -> bool:
        if qualified_type(node) in CONVERTERS or self.custom(node) or self.function(node):
            return True
        return functions.has_body(functions.schema_of(node, opsets))
