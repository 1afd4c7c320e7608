"""`decode`, for Python and for the command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stage2_decode.display.answer_file import write_answers
from stage2_decode.display.tables import frame
from stage2_decode.pipeline import resolve
from stage2_decode.plan.request import Decoders, Request, user_path
from stage2_decode.scoring.results import Record, records

if TYPE_CHECKING:
    import polars as pl


def decode(decoder: Decoders = None, *, answers: str | Path | None = None, **options: Any) -> "pl.DataFrame":
    """Score decoders on cached logits: a row for each model, data, decoder and setting.

    `decoder` is a name, a function under `@decoder`, or a list of them; with none, all that the cache can
    serve are compared. The options are those of the `decode` command: `cache`, `model`, `data`, `condition`,
    `preset`, `strategy`, `seeds`, `select`, `allow_partial`, `plugin`, and any setting, such as `alpha`,
    `beta`, `lambda_` or `top_k`. A setting given a list, or a range such as "0:2:0.1", is swept.
    """
    return frame(decode_records(Request.of(decoder, **options), answers))


def decode_records(request: Request, answers: str | Path | None = None) -> list[Record]:
    comparisons = resolve(request)
    if answers is not None:
        comparisons = iter(held := list(comparisons))
        write_answers(held, user_path(answers))
    return [record for comparison in comparisons for record in records(comparison, request.seeds)]
