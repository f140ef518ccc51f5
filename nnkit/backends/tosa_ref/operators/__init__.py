"""A lowering for each operator that TOSA can express. Importing a module here enters its own in the table."""

from nnkit.backends.tosa_ref.operators import (  # noqa: F401
    along_axes,
    elementwise,
    indexing,
    layout,
    recurrence,
    resize,
    windowed,
)
