"""Matrix products."""

import math
from dataclasses import dataclass

import numpy as np

from nnkit.ops.base import Operands, require
from nnkit.ops.fixed_point import Rounding
from nnkit.ops.weighted import WeightedSum
from nnkit.tensor import Shape


@dataclass(frozen=True, kw_only=True)
class FullyConnected(WeightedSum):
    """Weights are [outputs, inputs]. The data is flattened to rows of that many inputs, unless `keep_dims`."""

    keep_dims: bool = False

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        require(len(weights) == 2 and weights[1] > 0, f"the weights must be a matrix, but have the shape {weights}")
        units, depth = weights
        fits = x[-1:] == (depth,) if self.keep_dims else math.prod(x) % depth == 0
        require(fits, f"the weights {weights} do not fit the input {x}")
        return (*x[:-1], units) if self.keep_dims else (math.prod(x) // depth, units)

    def accumulate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (x.reshape(-1, weights.shape[1]) @ weights.T).reshape(self.output_shape(x.shape, weights.shape))

    def litert_rounding(self, operands: Operands) -> Rounding:
        return "float64"
