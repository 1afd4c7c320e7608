"""A decoder's colour and marker, which are the same in every figure and on the page."""

from collections.abc import Iterable
from dataclasses import dataclass

# From the colour-blind-safe schemes of Okabe and Ito and of Paul Tol. No scheme has thirteen colours
# that everyone can tell apart, so each decoder also has a marker of its own, or its name beside it.
_BUILT_IN = {
    "plain": ("#222222", "o"),
    "apc": ("#56B4E9", "P"),
    "vcd": ("#D55E00", "o"),
    "icd": ("#0072B2", "s"),
    "sid": ("#009E73", "D"),
    "pba": ("#E69F00", "^"),
    "olm": ("#CC79A7", "v"),
    "bias": ("#777777", "X"),
    "vdd": ("#332288", "<"),
    "debias": ("#999933", ">"),
    "m3id": ("#44AA99", "p"),
    "ritual": ("#882255", "h"),
    "mismatch": ("#DDCC77", "d"),
}
_SPARE_COLOURS = ("#EE3377", "#117733", "#AA4499", "#6699CC", "#664400", "#CC6677", "#225555")
_SPARE_MARKERS = ("*", "8", "H")


@dataclass(frozen=True)
class Look:
    label: str
    colour: str
    marker: str


def looks(labels: Iterable[str]) -> dict[str, Look]:
    """Users' decoders, and a built-in one on a second variant, take the spare looks by name."""
    wanted = set(labels)
    spare = {
        label: (_SPARE_COLOURS[i % len(_SPARE_COLOURS)], _SPARE_MARKERS[i % len(_SPARE_MARKERS)])
        for i, label in enumerate(sorted(wanted - _BUILT_IN.keys()))
    }
    return {label: Look(label, *(_BUILT_IN | spare)[label]) for label in wanted}
