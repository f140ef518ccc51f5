"""Every template."""

from nnkit.testing import elementwise, movement, special, windowed
from nnkit.testing.cases import Template


def all_templates() -> list[Template]:
    return [template for family in (windowed, elementwise, movement, special) for template in family.templates()]
