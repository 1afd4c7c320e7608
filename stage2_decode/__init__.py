"""Stage 2: every decoding question, answered from cached logits on a CPU."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shared.errors import MirageError
    from stage2_decode.answers.api import score
    from stage2_decode.api import decode
    from stage2_decode.audit.api import audit, audit_answers
    from stage2_decode.decoders.logits import Logits
    from stage2_decode.decoders.registry import decoder
    from stage2_decode.inventory import info
    from stage2_decode.report.api import report

__all__ = ["Logits", "MirageError", "audit", "audit_answers", "decode", "decoder", "info", "report", "score"]

# Loaded on first use: Stage 1 runs plugins that import `decoder`, and needs none of the rest.
_HOMES = {
    "Logits": ".decoders.logits",
    "MirageError": "shared.errors",
    "audit": ".audit.api",
    "audit_answers": ".audit.api",
    "decode": ".api",
    "decoder": ".decoders.registry",
    "info": ".inventory",
    "report": ".report.api",
    "score": ".answers.api",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the sub-package `audit` or `report` would otherwise hide the function of that name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *__all__]


sys.modules[__name__].__class__ = _Package
