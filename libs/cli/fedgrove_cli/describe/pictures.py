"""Draws a description's histograms and category counts."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import date2num
lazy from matplotlib.figure import Figure

from fedgrove.analytics.description import Categories, Description, Numbers, Times, printable
from fedgrove.errors import InvalidInput
from fedgrove.extras import require
from fedgrove_system.atomic_files import replacing

_ACROSS, _MOST_BARS = 3, 20


def check(path: Path, has_panels: bool) -> None:
    """Find what would spoil the picture before the other sites are kept waiting."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidInput(f"The picture's name must end in .png, .svg or .pdf, unlike {path}.")
    require("--plot", "tables", "matplotlib")
    if not has_panels:
        raise InvalidInput("--plot draws pooled histograms; give --bins too, at every site.")


def save(description: Description, path: Path) -> None:

    panels = {
        name: column
        for name, column in description.items()
        if isinstance(column, Categories) or column.histogram
    }
    if not panels:
        raise InvalidInput("No column has enough values for a histogram, so no picture was saved.")
    across, down = min(len(panels), _ACROSS), -(-len(panels) // _ACROSS)
    with rc_context({"text.parse_math": False}):  # A $ in a name is text.
        figure = Figure((4.2 * across, 3 * down), layout="constrained")
        for place, (name, column) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, place)
            axes.set_title(f"{printable(name)} (n = {column.count:,})")
            axes.spines[["top", "right"]].set_visible(False)
            if isinstance(column, Categories):
                _bars(axes, column)
            else:
                _histogram(axes, column)
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _histogram(axes: Axes, column: Numbers | Times) -> None:
    assert column.histogram
    edges, counts, unit = np.array(column.histogram.edges), np.array(column.histogram.counts), ""
    if isinstance(column.min, datetime):
        edges, unit = date2num(edges), " days"  # type: ignore[no-untyped-call]
        axes.xaxis_date()
        axes.tick_params("x", rotation=30)
    elif isinstance(column.min, timedelta):
        unit = " days" if edges[-1] - edges[0] > timedelta(days=3) else " hours"
        edges = (edges / timedelta(**{unit.strip(): 1})).astype(float)
        axes.set_xlabel(unit.strip())
    widths = np.diff(edges) if edges[-1] > edges[0] else np.ones(1)
    # A merged bin is wider, so it is drawn lower: its area shows its records.
    heights = counts * (widths.min() / widths)
    axes.bar(edges[:-1] + np.diff(edges) / 2, heights, widths, edgecolor="white", linewidth=0.5)
    axes.set_ylabel(f"records per {widths.min():.3g}{unit}")


def _bars(axes: Axes, column: Categories) -> None:
    bars = list(column.counts.items())[:_MOST_BARS]
    if rest := column.count - sum(count for _, count in bars):
        bars.append(("(others)", rest))
    labels = [printable(name)[:30] for name, _ in bars]
    axes.barh(range(len(bars)), [count for _, count in bars], tick_label=labels or None)
    axes.invert_yaxis()
    axes.set_xlabel("records")
