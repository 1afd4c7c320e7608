"""`decode` and `info`, for Python and for the command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stage2_decode.display.answer_file import write_answers
from stage2_decode.display.records import frame
from stage2_decode.loading.contents import info_records
from stage2_decode.pipeline import resolve
from stage2_decode.plan.request import Decoders, Request, user_path
from stage2_decode.scoring.evaluation import evaluate
from stage2_decode.scoring.results import Result

if TYPE_CHECKING:
    import polars as pl


def decode(decoder: Decoders = None, *, answers: str | Path | None = None, **options: Any) -> "pl.DataFrame":
    """Score decoders on cached logits: a row for each model, data, decoder and setting.

    `decoder` is a name, a function under `@decoder`, or a list of them; with none, all that the cache can
    serve are compared. The options are those of the `decode` command: `cache`, `model`, `data`, `condition`,
    `preset`, `strategy`, `seeds`, `select`, `allow_partial`, `plugin`, and any setting, such as `alpha`,
    `beta`, `lambda_` or `top_k`. A setting given a list, or a range such as "0:2:0.1", is swept.
    """
    return frame([result.record() for result in decode_results(Request.of(decoder, **options), answers)])


def decode_results(request: Request, answers: str | Path | None = None) -> list[Result]:
    comparisons = resolve(request)
    if answers is not None:
        comparisons = iter(held := list(comparisons))
        write_answers(held, user_path(answers))
    return [result for each in comparisons for result in evaluate(each, each.runs, request.seeds)]


def info(cache: str | Path = "cache") -> "pl.DataFrame":
    """A row for each model, data and condition in a cache.

    `n` rows are cached, which are `coverage` of the data. `status` is complete, unfinished or outdated, and
    `hidden_states` is whether the whole vocabulary can be rebuilt.
    """
    return frame(info_records(user_path(cache)))
