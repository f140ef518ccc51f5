"""Controls and panels. They hold no logic that a script could want."""

from nnkit.widgets.picker import BackendPicker
from nnkit.widgets.workbench import ComparePanel, NetworkPanel, ProfilePanel, RunPanel, TunePanel, Workbench

__all__ = ["BackendPicker", "ComparePanel", "NetworkPanel", "ProfilePanel", "RunPanel", "TunePanel", "Workbench"]
