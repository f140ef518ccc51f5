"""What pinning layers to the reference would bring, in words."""

import math

from nnkit.analysis.comparison.pinning import WhatIf
from nnkit.views.comparison.story import Section, Story
from nnkit.views.comparison.wording import amount, distance, listed, short
from nnkit.views.text import count, duration


def what_if_story(result: WhatIf) -> Story:
    name, limit = short(result.candidate), amount(result.tolerance, result.unit)
    layers = count(len(result.pinned), "layer")
    if not result.reached:
        headline = f"Even with {layers} pinned to {result.reference}, {name}'s outputs are not within {limit}."
    elif result.pinned:
        headline = f"Pinning {layers} to {result.reference} brings {name}'s outputs within {limit}."
    else:
        headline = f"{name}'s outputs are within {limit} already."

    def outcome(error: float, seconds: float) -> str:
        return "does not run" if math.isnan(seconds) else f"{distance(error, result.unit)}, {duration(seconds)} a run"

    caveat = "This holds for the compared input. nk.evaluate tries the returned config on others."
    facts = [
        ("Pin", listed(map(short, result.pinned), 8) or "nothing"),
        ("Before", outcome(result.error_before, result.seconds_before)),
        ("After", outcome(result.error_after, result.seconds_after)),
    ]
    return Story(headline, [Section("", facts, "good" if result.reached else "warning")], [caveat])
