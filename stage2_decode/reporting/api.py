"""`report`."""

from pathlib import Path

from mirage_shared.questions.columns import Named
from stage2_decode.auditing.cached import comparisons as pools
from stage2_decode.plan.request import STRATEGIES, Names, Request
from stage2_decode.reporting import folder


def report(
    out: str | Path,
    *,
    cache: str | Path = "cache",
    model: Names = None,
    data: Names = None,
    condition: Names = None,
    preset: str | None = None,
    plugin: Names = None,
    allow_partial: bool = False,
    columns: Named = None,
) -> Path:
    """Write a page, with its tables and figures, into the folder `out`, and return the page's path.

    It covers every decoder that the cache can serve, yours included. The options are those of `decode`.
    """
    out = Path(out).expanduser()
    request = Request.of(
        cache=cache,
        model=model,
        data=data,
        condition=condition,
        preset=preset,
        plugin=plugin,
        allow_partial=allow_partial,
        columns=columns,
        strategy=STRATEGIES,
    )
    folder.check(out)
    # These load matplotlib and Jinja, which `decode --help` should not wait for.
    from rich.console import Console
    from rich.progress import Progress

    from stage2_decode.reporting.page import Contents
    from stage2_decode.reporting.plots import draw
    from stage2_decode.reporting.provenance import provenance
    from stage2_decode.reporting.study import studies

    comparisons, contents, drawings = pools(request, apart=False), Contents(), {}
    with Progress(console=Console(stderr=True)) as progress:
        found = studies(request, progress.track(comparisons, description="Auditing"))
        for study in progress.track(found, description="Making tables"):
            contents.add(study, found)
        for figure in progress.track(contents.figures, description="Drawing figures"):
            drawings[figure.stem], contents.files[f"figures/{figure.stem}.pdf"] = draw(
                figure.title, figure.plot
            )
    sources = provenance(request, out, found)
    folder.write(out, contents.files | {folder.PAGE: contents.page(drawings, sources)}, sources)
    return out / folder.PAGE
