"""Testing a backend against CpuRef, on generated layers."""

from nnkit.testing.checking import check_backend
from nnkit.testing.report import BackendReport

__all__ = ["BackendReport", "check_backend"]
