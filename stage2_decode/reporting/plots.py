"""Drawing. Each plot takes finished numbers, in percent, and fills one column of a paper."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from mirage_shared.arrays import Floats
from stage2_decode.reporting.looks import Look

INK, GREY = "#222222", "#8a8a8a"
_WIDTH = 4  # inches

_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.4,
    "hatch.linewidth": 0.6,
    "text.parse_math": False,  # a $ in a name is a dollar
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "mirage-audit",
}

# The terms are greys, so that a colour always means a decoder.
_TERMS: dict[str, dict[str, Any]] = {
    "shift": {"facecolor": "#bdbdbd"},
    "format": {"facecolor": "#5f5f5f"},  # not dots: their pattern adds half a megabyte to an SVG
    "sampling": {"facecolor": "white", "hatch": "//////"},
}


def draw(title: str, plot: Callable[[Axes], None]) -> tuple[bytes, bytes]:
    """One plot, as SVG and as PDF. The same numbers give the same bytes."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each letter; the PDF shows a box
        figure = Figure(figsize=(_WIDTH, 3.2), layout="constrained")
        figure.suptitle(textwrap.fill(_printable(title), 54, max_lines=3), x=0.012, ha="left", size=8.5)
        plot(figure.add_subplot())
        svg, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        figure.set_layout_engine(None)  # laying out again would take as long as drawing
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return svg.getvalue(), pdf.getvalue()


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _short(text: str, width: int = 30) -> str:
    text = _printable(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def _widen(axes: Axes, labels: Sequence[str]) -> None:
    """Long names make the figure wider, and not the plot narrower."""
    axes.figure.set(figwidth=_WIDTH + 0.06 * max(0, max(map(len, labels)) - 12))


def _rows(axes: Axes, names: Sequence[str]) -> None:
    """One named row for each, from the top, in a figure tall enough for them."""
    axes.figure.set(figheight=max(2.2, 1.25 + 0.2 * len(names)))
    axes.set_yticks(range(len(names)), labels := [_short(name) for name in names])
    _widen(axes, labels)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def _key(axes: Axes, handles: Sequence[Any], side: bool = False) -> None:
    labels = [_short(handle.get_label(), 36) for handle in handles]
    if side:
        _widen(axes, labels)
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0.3)
    else:
        axes.figure.legend(handles, labels, loc="outside lower center", ncols=min(len(handles), 5))


def threshold(axes: Axes, curve: tuple[Floats, Floats], points: Mapping[Look, tuple[float, float]]) -> None:
    """Accuracy against yes rate: the plain threshold curve, and a point for each decoder."""
    rates, accuracies = np.array(list(points.values())).T
    left, right = max(0, rates.min() - 5), min(100, rates.max() + 5)
    seen = np.interp(np.linspace(left, right), *curve)
    low, high = min(seen.min(), accuracies.min()), max(seen.max(), accuracies.max())
    handles = axes.plot(*curve, color=GREY, linewidth=1.1, label="threshold")
    for look, point in points.items():
        size = (
            9 if look.label == "plain" or look.marker == "*" else 6
        )  # plain is a ring, for others to fall in
        style: dict[str, Any] = (
            {"markerfacecolor": "none"} if look.label == "plain" else {"markeredgecolor": "white"}
        )
        handles += axes.plot(
            *point, look.marker, color=look.colour, markersize=size, label=look.label, clip_on=False,
            markeredgewidth=1 if look.label == "plain" else 0.4, **style,
        )  # fmt: skip
    pad = 0.3 + 0.06 * (high - low)
    axes.set(xlim=(left, right), ylim=(low - pad, high + pad), xlabel="Yes rate (%)", ylabel="Accuracy (%)")
    axes.grid()
    _key(axes, handles, side=True)


def terms(axes: Axes, records: Mapping[Look, Mapping[str, float]]) -> None:
    """The gain as stacked terms. The residual starts at zero, so that its interval can be read off."""
    _rows(axes, [look.label for look in records])
    value = {
        key: np.array([record[key] for record in records.values()]) for key in next(iter(records.values()))
    }
    row, residual = np.arange(len(records)), value["residual"]
    axes.barh(row + 0.14, residual, 0.46, color=[look.colour for look in records])
    handles: list[Any] = [Line2D([], [], color=INK, linewidth=0.8, marker="|", label="residual (in colour)")]
    right, left = np.maximum(residual, 0), np.minimum(residual, 0)
    for term, style in _TERMS.items():
        if np.abs(value[term]).max() > 1e-4:
            start = np.where(value[term] >= 0, right, left)
            axes.barh(row + 0.14, value[term], 0.46, left=start, edgecolor=GREY, linewidth=0.4, **style)
            right, left = right + np.maximum(value[term], 0), left + np.minimum(value[term], 0)
            handles.append(Patch(label=term, edgecolor=GREY, linewidth=0.4, **style))
    axes.hlines(row + 0.14, value["residual_low"], value["residual_high"], INK, linewidth=0.8)
    axes.plot(residual, row + 0.14, "|", color=INK, markersize=4)
    axes.hlines(row - 0.26, value["gain_low"], value["gain_high"], INK, linewidth=0.8)
    axes.plot(value["gain"], row - 0.26, "D", color=INK, markersize=2.6)
    handles.insert(0, Line2D([], [], color=INK, linewidth=0.8, marker="D", markersize=2.6, label="gain"))
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.use_sticky_edges = False
    axes.figure.set(figheight=max(2.2, 1.25 + 0.25 * len(records)))
    axes.set_xlabel("Accuracy over plain decoding (points)")
    _key(axes, handles)


def roc(axes: Axes, curves: Mapping[Look, tuple[Floats, Floats, float]]) -> None:
    """Each curve is false-alarm rates, hit rates, and the area under it."""
    axes.plot([0, 100], [0, 100], ":", color=GREY, linewidth=0.7)
    handles = []
    for look, (alarms, hits, area) in curves.items():
        style: dict[str, Any] = {"linestyle": "--", "zorder": 3} if look.label == "plain" else {}
        label = f"{_short(look.label)} {area:.1f}"
        handles += axes.plot(
            alarms, hits, color=look.colour, linewidth=1, label=label, clip_on=False, **style
        )
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="False-alarm rate (%)", ylabel="Hit rate (%)")
    axes.grid()
    _key(axes, handles, side=True)


def flips(axes: Axes, counts: Mapping[Look, Sequence[int]]) -> None:
    """Each decoder's counts are no to yes, fixed and broken, then yes to no, fixed and broken."""
    _rows(axes, [look.label for look in counts])
    row, colours, table = (
        np.arange(len(counts)),
        [look.colour for look in counts],
        np.array(list(counts.values())),
    )
    for sign, (fixed, broken) in [(1, table.T[:2]), (-1, table.T[2:])]:
        axes.barh(row, sign * fixed, 0.66, color=colours, edgecolor=colours, linewidth=0.6)
        bars = axes.barh(
            row, sign * broken, 0.66, sign * fixed, color="white", edgecolor=colours, linewidth=0.6
        )
        for bar, total in zip(bars, fixed + broken, strict=True):
            place = (sign * total, bar.get_center()[1])
            side = "left" if sign > 0 else "right"
            axes.annotate(
                f"{total:,}", place, (3 * sign, 0), textcoords="offset points", ha=side, va="center", size=7
            )
    up, down = table[:, :2].sum(axis=1).max(), table[:, 2:].sum(axis=1).max()
    room = 0.2 * max(up + down, 4)
    axes.set(xlim=(-down - room, up + room), xlabel="Yes to no (left) and no to yes (right)")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(lambda count, _: f"{abs(count):,.0f}")
    axes.axvline(0, color=INK, linewidth=0.6)
    fills = {"fixed": GREY, "broken": "white"}
    _key(
        axes,
        [Patch(facecolor=fill, edgecolor=GREY, linewidth=0.6, label=name) for name, fill in fills.items()],
    )


def constraint(axes: Axes, tokens: Sequence[str], chances: Mapping[Look, Floats], cut: float) -> None:
    """The likeliest tokens of one question, before and after the constraint."""
    _rows(axes, [f"“{token}”" for token in tokens])
    axes.grid(False)
    axes.figure.set(figheight=1.6 + 0.32 * len(tokens))
    handles: list[Any] = []
    for offset, (look, chance) in zip((-0.19, 0.19), chances.items(), strict=True):
        bars = axes.barh(np.arange(len(tokens)) + offset, chance, 0.36, color=look.colour, label=look.label)
        for row, value in enumerate(chance):
            axes.text(max(value, cut) + 1.2, row + offset, f"{value:.1f}", va="center", size=7)
        handles.append(bars)
    handles.append(axes.axvline(cut, color=GREY, linestyle="--", linewidth=0.9, label=f"cut at {cut:.1f}"))
    axes.set(xlim=(0, 114), xticks=range(0, 101, 20), xlabel="Chance of being sampled (%)")
    _key(axes, handles)


def skew(axes: Axes, names: Sequence[str], said: Floats, labelled: Floats) -> None:
    """How often the model says yes on each data, against how often the label is yes."""
    _rows(axes, names)
    row = np.arange(len(names))
    yes = axes.barh(row, said, 0.66, color="#4a4a4a", label="says yes")
    no = axes.barh(row, 100 - said, 0.66, said, color="#dcdcdc", label="says no, or other")
    for place, rate in enumerate(said):
        inside = rate > 14
        axes.text(
            1.5 + rate * (not inside),
            place,
            f"{rate:.1f}",
            color="white" if inside else INK,
            va="center",
            size=7,
        )
    axes.vlines(labelled, row - 0.45, row + 0.45, "white", linewidth=2.6)
    axes.vlines(labelled, row - 0.45, row + 0.45, INK, linewidth=1)
    mark = Line2D([], [], color=INK, linestyle="none", marker="|", markersize=8, label="labelled yes")
    axes.set(xlim=(0, 100), xlabel="Share of the questions (%)")
    _key(axes, [yes, no, mark])


def heat_map(axes: Axes, alphas: Sequence[float], betas: Sequence[float], gains: Floats, limit: float,
             chosen: tuple[float, float]) -> None:  # fmt: skip
    """`gains` is [alpha, beta], coloured from -`limit` to `limit`. A ring marks the `chosen` setting."""
    edges = (np.arange(len(alphas) + 1) - 0.5, np.arange(len(betas) + 1) - 0.5)
    cells = axes.pcolormesh(
        *edges, gains.T, cmap="PuOr", vmin=-limit, vmax=limit, edgecolors="face", linewidth=0.2
    )
    axes.plot(
        alphas.index(chosen[0]), betas.index(chosen[1]), "o", color="white", markeredgecolor=INK, markersize=5
    )
    axes.set_xticks(range(len(alphas)), [f"{alpha:g}" for alpha in alphas], size=7, rotation=90)
    axes.set_yticks(range(len(betas)), [f"{beta:g}" for beta in betas], size=7)
    axes.set(xlabel="alpha", ylabel="beta")
    axes.spines[:].set_visible(False)
    bar = axes.figure.colorbar(cells, label="Accuracy over plain decoding (points)", aspect=24)
    bar.outline.set_visible(False)
