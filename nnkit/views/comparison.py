"""A comparison in words and as a plot."""

from typing import Any

from matplotlib.ticker import MaxNLocator

from nnkit.analysis.comparison import Comparison
from nnkit.views.style import NotebookFigure, backend_colour, plain


def summary(result: Comparison) -> str:
    network = result.network
    source = ", on seeded random input" if result.random_input else ""
    lines = [f"{network.name}: {len(network.layers)} layers, each compared with {result.reference}{source}."]
    for name, rows in result.layers.groupby("candidate", sort=False):
        counts = ", ".join(f"{count} {verdict}" for verdict, count in rows.verdict.value_counts().items())
        lines += ["", f"{name} ({result.devices[str(name)]})", f"  Layers: {counts}."]
        if (worst := rows.iloc[int(rows.isolated.argmax())]).isolated:
            lines.append(f"  Largest error of a layer's own: {worst.isolated:.3g} {worst.unit}, at {worst.layer}.")
        for output, expected in result.reference_outputs.items():
            top = result.outputs[str(name)][output].argmax()
            agreement = "the same" if top == expected.argmax() else f"not {expected.argmax()}"
            lines.append(f"  Top index of {output}: {top}, {agreement} as on {result.reference}.")
    return "\n".join(lines)


def plot_errors(result: Comparison, ax: Any = None) -> Any:
    ax = ax or NotebookFigure(figsize=(9, 3.5), layout="constrained").subplots()
    for name, rows in result.layers.groupby("candidate", sort=False):
        colour, label, positions = backend_colour(str(name)), plain(str(name)), range(len(rows))
        ax.plot(positions, rows.cumulative, color=colour, label=f"{label}, cumulative")
        ax.plot(positions, rows.isolated, "o", color=colour, markersize=4, label=f"{label}, isolated")
    ax.set(xlabel="Layer, in execution order", ylabel=f"Largest error ({', '.join(result.layers.unit.unique())})")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax.figure
