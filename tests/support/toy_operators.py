"""A user's operator, for models that have a custom one."""

from dataclasses import dataclass

import numpy as np

import nnkit as nk


@dataclass(frozen=True)
class Scale(nk.ops.Operator):
    factor: float

    def infer(self, x):
        return x.info

    def compute(self, operands, x):
        return x * np.float32(self.factor)
