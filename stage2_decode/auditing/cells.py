"""An audit's numbers and settings, as the terminal and the report print them."""

from collections.abc import Mapping
from typing import Any

from stage2_decode.display.scores import IDLE

Record = Mapping[str, Any]

INTERVALS = "Changes are in points. Brackets hold unadjusted 95% intervals from resampling images."
FLIPS = ("no_to_yes", "yes_to_no", "fixed", "broken")


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:z.1f}"


def signed(value: float | None) -> str:
    return "" if value is None else f"{100 * value:+z.1f}".replace("+0.0", "0.0")


def interval(record: Record, name: str) -> str:
    if record[name] is None:
        return ""
    return f"{signed(record[name])} [{percent(record[f'{name}_low'])}, {percent(record[f'{name}_high'])}]"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def settings(record: Record) -> list[str]:
    """The condition, unless it is a default one, and the settings that have an effect."""
    names = list(record)
    own = [(name, record[name]) for name in names[names.index("strategy") + 1 : names.index("n")]]
    shown = [f"{name}={_typed(value)}" for name, value in own if (name, value) not in IDLE]
    condition = record["condition"]
    special = condition != "clean" if record["decoder"] == "plain" else ":" in condition or "@" in condition
    return [condition] * special + shown


def _typed(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
