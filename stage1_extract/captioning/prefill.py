"""New streams' prompts, in packed passes, with the start-up check."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from torch import Tensor

from mirage_shared.errors import MirageError
from stage1_extract.captioning.alone import Alone
from stage1_extract.captioning.cohort import Cohort
from stage1_extract.captioning.products import Products
from stage1_extract.captioning.step import Step, stepping
from stage1_extract.captioning.streams import Caption, Stream
from stage1_extract.conditions.paper import Pruning
from stage1_extract.conditions.registry import Variant
from stage1_extract.engine.check import TOLERANCE, Disagreement, check_pass, checked_plain_pass, distance
from stage1_extract.engine.editing import raise_faults
from stage1_extract.engine.lanes import in_lanes, lanes_for
from stage1_extract.engine.packed import Packed, packed_pass
from stage1_extract.engine.plain import plain_pass
from stage1_extract.engine.runner import BUDGET, size
from stage1_extract.models.base import Model

_PADDING = 1.25  # a cohort's longest prompt over its shortest, at most, give or take a sentence
_SENTENCE = 24


class Prefill:
    def __init__(self, model: Model, packs: bool, unchecked: set[Variant]) -> None:
        self.model, self.packs = model, packs
        self.products = Products.of(model) if packs else Products({}, model.head)
        self.unchecked = unchecked  # variants that have yet to pass the start-up check
        self.stepped = False  # whether a new token has

    def __call__(
        self, images: Sequence[Sequence[Stream]]
    ) -> tuple[list[Cohort], list[Alone], dict[Stream, Tensor]]:
        """From each image's streams: their cohorts, those that run alone, and each one's state [width]."""
        model, alone, states = self.model, [], {}
        for stream in (stream for streams in images for stream in streams):
            job = stream.job
            stream.position = model.positions(job.tokens.extended(job.tokens.ids[-1:].tolist()), job.view)[
                ..., -1
            ]
            if not self.packs or job.changes == "model":
                if job.variant in self.unchecked:
                    self._check_alone(stream)
                alone.append(Alone(model, stream))
                states[stream] = alone[-1].run()[0]
        images = [[stream for stream in streams if stream not in states] for streams in images]
        cohorts = list(_cohorts([stream for streams in images for stream in streams]))
        places = {stream: (cohort, row) for cohort in cohorts for row, stream in enumerate(cohort.streams)}
        for streams, packed in self._passes(images):
            raise_faults(packed.editors.values())
            for index, stream in enumerate(streams):
                cohort, row = places[stream]
                cohort.fill(row, packed.keys_values(index))
                states[stream], stream.layers = packed.hidden[index], packed.layers[index]
                stream.editor = packed.editors.get(index)
                if stream.editor:  # a new token sees every key, so there is no looking ahead to catch
                    stream.editor.twin, stream.editor.strict = None, False
        return cohorts, alone, states

    def _passes(self, images: Sequence[Sequence[Stream]]) -> Iterator[tuple[list[Stream], Packed]]:
        def one(streams: list[Stream]) -> tuple[list[Stream], Packed]:
            return streams, packed_pass(self.model, [stream.job for stream in streams], keep=True)

        # Small passes on a CPU, so that the lanes end together.
        batches = list(_batches(images, 0 if self.model.is_small_on_cpu else BUDGET[self.model.device.type]))
        while batches and any(s.job.variant in self.unchecked for batch in batches for s in batch):
            streams, packed = one(batches.pop(0))
            self._check(streams, packed)
            yield streams, packed
        lanes = min(lanes_for(self.model), len(batches))
        yield from in_lanes(self.model, lanes, (partial(one, batch) for batch in batches))

    def _check(self, streams: Sequence[Stream], packed: Packed) -> None:
        """Hold the prompts' pass to a plain one and, once, a step too."""
        model, jobs = self.model, [stream.job for stream in streams]
        raise_faults(packed.editors.values())
        kept = {
            index: packed.editors[index].memory["weights"].argsort(stable=True)[: job.edit.count]
            for index, job in enumerate(jobs)
            if isinstance(job.edit, Pruning) and job.edit.kept is None
        }
        check_pass(model, jobs, replace(packed, kept=kept), self.unchecked)
        unedited = [index for index, job in enumerate(jobs) if not job.edit]
        if unedited and not self.stepped:
            index = unedited[0]
            cohort = Cohort([trial := _trial(streams[index])])
            cohort.fill(0, packed.keys_values(index))
            trial.tokens.append(int(trial.job.tokens.ids[-1]))
            cohort.advance()
            with stepping(model, self.products):
                hidden = Step(model, [cohort]).run()
            self._compare(trial, hidden)
            self.stepped = True
        self.unchecked -= {job.variant for job in jobs}

    def _check_alone(self, stream: Stream) -> None:
        model, job = self.model, stream.job
        if not model.known_to_pack and hasattr(model.network.base_model, "rope_deltas"):
            raise MirageError(
                "This model keeps one prompt's positions inside itself, in a way unknown to us, so it cannot "
                "write captions. `extract list` shows the families that can."
            )
        checked_plain_pass(model, job, first=True)
        if not job.edit:
            (alone := Alone(model, trial := _trial(stream))).run()
            trial.tokens.append(int(job.tokens.ids[-1]))
            self._compare(trial, alone.run())
        self.unchecked.remove(job.variant)

    def _compare(self, trial: Stream, hidden: Tensor) -> None:
        model, job = self.model, trial.job
        plain = plain_pass(model, replace(job, tokens=job.tokens.extended(trial.tokens)))
        found, allowed = (
            distance(self.products.head(hidden)[0], model.head(plain.hidden)),
            TOLERANCE[model.dtype],
        )
        if found > allowed:
            raise Disagreement(
                f"The start-up check failed: a new token's logits differ from a plain pass's by {found:.2g} "
                f"(over {allowed}). No caption was stored. Try --dtype float32, or the versions in "
                "constraints.txt, and please report it."
            )


def _trial(stream: Stream) -> Stream:
    """The same prompt, for a caption that is thrown away."""
    method = stream.readers[0].method
    trial = Stream(stream.job, [Caption(method, "", 0)], position=stream.position)
    trial.readers[0].streams = [trial] * len(method.variants)
    return trial


def _cohorts(streams: Sequence[Stream]) -> Iterator[Cohort]:
    """Prompts of like length together, and those whose scores are edited apart from the others."""

    def edits_scores(stream: Stream) -> bool:
        return stream.job.changes in ("scores", "image_tokens")

    for _, kind in groupby(
        sorted(streams, key=lambda s: (edits_scores(s), len(s.job.tokens.ids))), edits_scores
    ):
        members: list[Stream] = []
        for stream in kind:
            if members and len(stream.job.tokens.ids) > _PADDING * len(members[0].job.tokens.ids) + _SENTENCE:
                yield Cohort(members)
                members = []
            members.append(stream)
        yield Cohort(members)


def _batches(images: Sequence[Sequence[Stream]], budget: int) -> Iterator[list[Stream]]:
    batch: list[Stream] = []
    for streams in images:
        if batch and size([stream.job for stream in (*batch, *streams)]) > budget:
            yield batch
            batch = []
        batch += streams
    if batch:
        yield batch
