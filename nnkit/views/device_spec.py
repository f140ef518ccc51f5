"""A runtime's backends, in HTML."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from nnkit.views import html, text
from nnkit.views.colours import NEUTRAL


def device_spec_html(backends: Mapping[str, Any], skipped: Mapping[str, str]) -> Markup:
    """`backends` holds a `BackendInfo` for each id, and `skipped` a reason for each plug-in file."""
    rows = [(_badge(name, info), _description(info), html.name(info.origin)) for name, info in backends.items()]
    options = [
        (html.backend_badge(name), option.name, repr(option.default), option.allowed, option.help)
        for name, info in backends.items()
        for option in info.options
    ]
    header = ["backend", "option", "default", "values", "meaning"]
    return html.card(
        "Backends",
        html.table(["backend", "computes with", "origin"], rows),
        *(html.note(f"Skipped {path}: {reason}", tone="warning") for path, reason in skipped.items()),
        html.details(text.count(len(options), "option"), html.table(header, options)),
        subtitle=f"{sum(info.available for info in backends.values())} available",
    )


def _badge(name: str, info: Any) -> Markup:
    return html.backend_badge(name) if info.available else html.muted(html.badge(name, NEUTRAL))


def _description(info: Any) -> Markup | str:
    return info.description if info.available else html.muted("Unavailable: ", info.description)
