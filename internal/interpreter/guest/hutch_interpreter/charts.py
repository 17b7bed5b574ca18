"""Reads what a matplotlib figure shows back from its artists."""

import math
import re
from typing import Any

from matplotlib import dates
from matplotlib.category import UnitData
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

from .formats import Budget, refuse

Chart = dict[str, Any]

UNIT = re.compile(r"\(([^()]*)\)\s*$|\[([^\[\]]*)\]\s*$")
# Hides the error of sums such as a wedge's two angles.
DIGITS = 4


def describe(figure: Any, budget: Budget) -> Any:
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if not plots:
        return None
    charts = [describe_axes(axes, budget) for axes in plots]
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return charts[0] | {"title": charts[0]["title"] or title}


def describe_axes(axes: Any, budget: Budget) -> Chart:
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    for kind, find in FINDERS.items():
        if elements := find(axes, budget):
            chart |= {"type": kind, "elements": elements}
            break
    if chart["type"] in ("unknown", "pie"):
        return chart
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        chart |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
        if chart["type"] in ("line", "scatter"):
            chart[f"{name}_scale"] = scale_of(axis)
            chart[f"{name}_ticks"] = positions(axis, axis.get_majorticklocs())
            chart[f"{name}_tick_labels"] = [tick.get_text() for tick in axis.get_majorticklabels()]
    return chart


def scale_of(axis: Any) -> str:
    if isinstance(axis.units, UnitData):
        return "categorical"
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return "datetime"
    return str(axis.get_scale())


def positions(axis: Any, numbers: Any) -> list[Any]:
    """Gives numbers back as the dates or the categories that they stand for."""
    scale, values = scale_of(axis), [float(number) for number in numbers]
    if scale == "datetime":
        return [dates.num2date(v).replace(tzinfo=None).isoformat() if math.isfinite(v) else None for v in values]
    names = {float(number): name for name, number in axis.units._mapping.items()} if scale == "categorical" else {}
    return [names.get(v, v) if math.isfinite(v) else None for v in values]


def name_of(artist: Any, otherwise: str) -> str:
    label = str(artist.get_label())
    return otherwise if not label or label.startswith("_") else label


def tick_near(axis: Any, position: float) -> str:
    """Names a bar or a box by the nearest tick, since those of a group stand around one."""
    locations, labels = axis.get_majorticklocs(), axis.get_majorticklabels()
    is_named = scale_of(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"
    if not is_named or not labels:
        value = positions(axis, [position])[0]
        return f"{value:.10g}" if isinstance(value, float) else str(value)
    return str(min(zip(locations, labels), key=lambda tick: abs(tick[0] - position))[1].get_text())


def series(axes: Any, label: str, points: Any, budget: Budget) -> Chart:
    budget.spend(len(points))
    xs, ys = positions(axes.xaxis, points[:, 0]), positions(axes.yaxis, points[:, 1])
    return {"label": label, "points": [[x, y] for x, y in zip(xs, ys)]}


def data_lines(axes: Any) -> list[Any]:
    """Leaves out those that span the axes, as axhline's do."""
    return [line for line in axes.lines if line.get_transform() == axes.transData]


def find_lines(axes: Any, budget: Budget) -> list[Chart]:
    lines = [line for line in data_lines(axes) if len(line.get_xydata())]
    return [series(axes, name_of(line, f"Line {i}"), line.get_xydata(), budget) for i, line in enumerate(lines)]


def find_scatters(axes: Any, budget: Budget) -> list[Chart]:
    groups = [group for group in axes.collections if isinstance(group, PathCollection)]
    return [series(axes, name_of(group, f"Group {i}"), group.get_offsets(), budget) for i, group in enumerate(groups)]


def find_wedges(axes: Any, budget: Budget) -> list[Chart]:
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    budget.spend(len(wedges))
    return [
        {"label": w.get_label(), "angle": round(abs(float(w.theta2 - w.theta1)), DIGITS), "radius": float(w.r)}
        for w in wedges
    ]


def find_bars(axes: Any, budget: Budget) -> list[Chart]:
    bars = []
    for i, group in enumerate(c for c in axes.containers if isinstance(c, BarContainer)):
        for bar in group.patches:
            if group.orientation == "horizontal":
                label, value = tick_near(axes.yaxis, bar.get_y() + bar.get_height() / 2), bar.get_width()
            else:
                label, value = tick_near(axes.xaxis, bar.get_x() + bar.get_width() / 2), bar.get_height()
            bars.append({"label": label, "group": name_of(group, f"Group {i}"), "value": budget.plain(value, refuse)})
    return bars


def find_boxes(axes: Any, budget: Budget) -> list[Chart]:
    """A box plot has no artist of its own. It is known by its outlines, each with a whisker from both ends."""
    lines = [line.get_xydata() for line in data_lines(axes)]
    outlines = [p.get_path().vertices[:-1] for p in axes.patches if isinstance(p, PathPatch)]
    outlines += [points for points in lines if len(points) in (5, 11) and (points[0] == points[-1]).all()]
    for along, axis in (1, axes.xaxis), (0, axes.yaxis):
        boxes = [read_box(outline, lines, along, axis) for outline in outlines]
        if boxes and all(boxes):
            return [budget.plain(box, refuse) for box in boxes]
    return []


def read_box(outline: Any, lines: list[Any], along: int, axis: Any) -> Chart:
    across = 1 - along
    left, right = outline[:, across].min(), outline[:, across].max()
    low, high, centre = outline[:, along].min(), outline[:, along].max(), (left + right) / 2
    own = [p for p in lines if len(p) and math.isclose(p[:, across].mean(), centre, abs_tol=(right - left) / 1000)]
    on_centre = [p[:, along] for p in own if p[:, across].min() == p[:, across].max()]
    crossbars = [p[0, along] for p in own if len(p) == 2 and p[0, across] != p[1, across]]
    whiskers, marks = on_centre[:2], on_centre[2:]
    if [len(w) for w in whiskers] != [2, 2] or [w[0] for w in whiskers] != [low, high] or not crossbars:
        return {}
    least, most = whiskers[0][1], whiskers[1][1]
    return {
        "label": tick_near(axis, centre),
        "min": least,
        "first_quartile": low,
        "median": crossbars[-1],  # drawn after the caps
        "third_quartile": high,
        "max": most,
        "outliers": [value for values in marks for value in values if not least <= value <= most],
    }


# The first that finds anything names the chart.
FINDERS = {
    "pie": find_wedges,
    "box_and_whisker": find_boxes,
    "bar": find_bars,
    "scatter": find_scatters,
    "line": find_lines,
}
