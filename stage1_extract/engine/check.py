"""The start-up check: the packed pass against the plain one, on this model, device and precision."""

from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor

from mirage_shared.errors import MirageError, log
from stage1_extract.conditions.registry import parse_variant
from stage1_extract.engine.jobs import Edit, Job
from stage1_extract.engine.packed import Packed, packed_pass
from stage1_extract.engine.plain import Plain, plain_pass, plain_trace
from stage1_extract.models.base import Model, NotPackable
from stage1_extract.models.devices import out_of_memory
from stage1_extract.models.setups import Setup

# The `distance` that rounding may put between two passes.
TOLERANCE = {torch.float32: 2e-4, torch.float16: 0.03, torch.bfloat16: 0.15}


class Disagreement(MirageError):
    """Two ways to one result differ by more than rounding."""


def distance(logits: Tensor, expected: Tensor) -> float:
    """The deviation of two rows' difference, over that of the logits. A common offset changes no answer."""
    return float((logits.float().to(expected.device) - expected).std() / expected.std())


def check_job(model: Model, job: Job, packed: Packed, index: int) -> None:
    """Hold one job's packed result to the plain pass."""
    hidden, kept, editor = packed.hidden[index], packed.kept.get(index), packed.editors.get(index)
    # An edit may choose by a cut or a threshold, where rounding can tip it. So both passes choose from the
    # same numbers, and those are checked apart.
    traces = packed.traces.get(index)
    plain = plain_pass(model, job, kept, traces=traces, layers=packed.layers[index])
    if not (plain.hidden.isfinite().all() and hidden.isfinite().all()):
        raise not_finite(job)
    check_definition(model, job, plain)
    allowed = TOLERANCE[model.dtype]
    found = distance(model.head(hidden), model.head(plain.hidden))
    if found > allowed:
        raise _disagreement(
            job, f"the packed logits differ from a plain pass's by {found:.2g} (over {allowed})"
        )
    if kept is not None and plain.weights is not None:
        least = plain.weights.sort().values[: len(kept)].sum()
        if plain.weights[kept.cpu()].sum() > least * (1 + allowed):
            raise _disagreement(job, "the packed pass did not keep the least attended image tokens")
    if traces and isinstance(job.edit, Edit):
        for name, trace in traces.items():
            expected = plain_trace(model, job.edit.reads[name])
            pairs = (trace.outputs, expected.outputs), (trace.attention, expected.attention)
            if max(distance(*pair) for pair in pairs) > allowed:
                raise _disagreement(job, f"what it reads of `{name}` differs from a plain pass's")
    if editor and not editor.changed:
        log.warning(
            "%s changed nothing for %r. This model has layers 0 to %d.",
            *(job.variant.entry.label, job.question, editor.layers - 1),
        )


def check_plain(model: Model, job: Job) -> Plain:
    """A job's plain pass, checked. An edit of the model must leave it as it was."""
    unedited = replace(job, edit=None)
    before = plain_pass(model, unedited) if job.changes == "model" else None
    plain = plain_pass(model, job)
    if before and not torch.allclose(plain_pass(model, unedited).hidden, before.hidden, equal_nan=True):
        raise MirageError(
            f"The condition {job.variant.entry.label} left the model changed, which would spoil other rows. "
            "That pass was not stored. After its yield, it must undo all that it did."
        )
    check_definition(model, job, plain)
    return plain


def check_definition(model: Model, job: Job, plain: Plain) -> None:
    """Hold our tokens and our output head to the model's own."""
    if not model.confirm(job.prompt, job.view):
        raise _disagreement(job, "our token ids differ from the processor's")
    if distance(plain.logits, model.head(plain.hidden)) > max(2 * torch.finfo(model.dtype).eps, 1e-5) * 4:
        raise _disagreement(job, "the model changes its logits after the output head, in a way unknown to us")


def why_not_packable(setup: Setup, model: Model) -> str | None:
    """Try a model of no known family on two questions. None if the packed pass serves it."""
    if model.known_to_pack:
        return None
    view = model.view(Image.merge("RGB", [Image.radial_gradient("L"), *[Image.linear_gradient("L")] * 2]))
    prompt = setup.prompt("Is there a cat in the image?")
    first = Job(parse_variant("clean"), "", prompt.question, prompt, model.tokens(prompt, view), view)
    prompt = setup.prompt("Is there a red fire engine in the image?")
    jobs = [first, replace(first, prompt=prompt, tokens=model.tokens(prompt, view))]
    try:
        packed = packed_pass(model, jobs)
        for index, job in enumerate(jobs):
            check_job(model, job, packed, index)
        if any(kind in str(model.decoder.rotary_emb.rope_type) for kind in ("dynamic", "longrope")):
            return "its positions depend on a prompt's length"
    except NotPackable as reason:
        return str(reason)
    except Disagreement:
        return "it fails the start-up check"
    except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and out_of_memory(error):
            raise
        return "its layers are not of the usual kind"
    return None


def not_finite(job: Job) -> MirageError:
    return MirageError(
        f"Under {job.variant.entry.label}, the logits for {job.question!r} are not finite. They were not "
        "stored. If the weights and the condition are sound, the precision overflowed: try --dtype float32."
    )


def _disagreement(job: Job, cause: str) -> Disagreement:
    return Disagreement(
        f"The start-up check failed under {job.variant.entry.label}: {cause}. That pass was not stored. "
        "Try --dtype float32, or the versions in constraints.txt, and please report it."
    )
