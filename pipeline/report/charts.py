"""The geometry of the report's pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.model import names
from pipeline.model.base import DOLLAR, HOURS_PER_MONTH, Price
from pipeline.model.plan import NodeLoad
from pipeline.model.quantity import show_monthly
from pipeline.report.figures import cost_of
from pipeline.report.text import counted, tally

WIDTH, HEIGHT = 1000, 220  # of the plotted area, in SVG units
MOST_BARS = 160


@dataclass(frozen=True)
class Chart:
    lines: dict[str, str]  # an SVG path for each series
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    cpu: float  # the requested part
    memory: float
    title: str


@dataclass(frozen=True)
class Strip:
    bars: list[Bar]
    caption: str


def cost_chart(xs: Sequence[int], series: dict[str, Sequence[Price]], end: int, ticks: dict[int, str]) -> Chart:
    """Monthly costs from zero, each holding from its x until the next."""
    most = max(1.0, *(max(prices) * HOURS_PER_MONTH / DOLLAR for prices in series.values()))
    magnitude = 10 ** math.floor(math.log10(most / 4))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude * 5 >= most)
    steps = math.ceil(most / step)

    def across(x: int) -> int:
        return round(WIDTH * (x - xs[0]) / max(1, end - xs[0]))

    def path(prices: Sequence[Price]) -> str:
        # Of the points in one column, the extremes and the last are all that can be seen.
        columns: dict[int, list[float]] = {}
        for x, price in zip(xs, prices, strict=True):
            columns.setdefault(across(x), []).append(HEIGHT * (1 - price * HOURS_PER_MONTH / DOLLAR / (steps * step)))
        strokes = (
            f"H{x}" + "".join(f"V{y:.1f}" for y in ([min(ys), max(ys), ys[-1]] if len(ys) > 1 else ys))
            for x, ys in columns.items()
        )
        return f"M0 {columns[0][0]:.1f}{''.join(strokes)}H{WIDTH}"

    return Chart(
        {name: path(prices) for name, prices in series.items()},
        [(across(x), label) for x, label in ticks.items()],
        [(HEIGHT * (1 - n / steps), f"${n * step:,.{0 if step >= 1 else 2}f}") for n in range(steps + 1)],
    )


def strips(*sides: Sequence[NodeLoad]) -> list[Strip]:
    """Each set of nodes as bars on one scale, the fullest first. A bar is as wide as its nodes are dear."""
    widest = max(sum(map(_weight, nodes)) for nodes in sides) or 1
    return [Strip(_bars(nodes, WIDTH / widest), _caption(nodes)) for nodes in sides]


def _weight(node: NodeLoad) -> int:
    return max(node.price, DOLLAR // 100)  # a node that is already paid for must still show


def _fullness(nodes: Sequence[NodeLoad], resource: str) -> float:
    room = sum(node.allocatable.get(resource, 0) for node in nodes)
    return min(1.0, sum(node.requested.get(resource, 0) for node in nodes) / room) if room else 0.0


def _caption(nodes: Sequence[NodeLoad]) -> str:
    if not nodes:
        return "no nodes"
    cpu, memory = _fullness(nodes, names.CPU), _fullness(nodes, names.MEMORY)
    cost = f"{show_monthly(cost_of(nodes))} a month"
    return f"{counted(len(nodes), 'node')}, {cost}, {cpu:.0%} of CPU and {memory:.0%} of memory requested"


def _bars(nodes: Sequence[NodeLoad], scale: float) -> list[Bar]:
    ordered = sorted(nodes, key=lambda node: (-_fullness([node], names.CPU), node.name))
    size = max(1, math.ceil(len(ordered) / MOST_BARS))
    bars, x = [], 0.0
    for start in range(0, len(ordered), size):
        group = ordered[start : start + size]
        width = scale * sum(map(_weight, group))
        types = tally(node.instance_type or "no instance type" for node in group)
        title = f"{group[0].name + ', ' if len(group) == 1 else ''}{types}: {_caption(group)}"
        bars.append(Bar(x, width, _fullness(group, names.CPU), _fullness(group, names.MEMORY), title))
        x += width
    return bars
