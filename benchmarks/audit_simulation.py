"""How often the audit is right, on simulated data with POPE's structure and a known truth.

    python benchmarks/audit_simulation.py [--runs 1000]

Each of 500 images has three present objects, which all three splits ask about, and three absent
objects for each split. Some objects are far more common than others, and the popular and adversarial
splits ask about the common ones, so they repeat each other's rows and the text alone predicts labels.
"""

import argparse
import sys
from dataclasses import dataclass
from multiprocessing import Pool

import numpy as np

from stage2_decode.auditing.bootstrap import LEVEL, RESAMPLES, Array
from stage2_decode.auditing.ranking import matched, ranks
from stage2_decode.auditing.split import Decoded, Labelled, Scope
from stage2_decode.auditing.verdict import judge

OBJECTS = 80
FREQUENCY = -0.7 * np.log(np.arange(1, OBJECTS + 1))  # Zipf's law, as log odds
BETTER = 0.922  # a scorer with this share of the noise has a true residual of two points


@dataclass(frozen=True)
class World:
    """One draw of images, and of a model's errors on them. A repeated row repeats its error."""

    questions: Labelled
    error: Array  # [image, object], of variance one
    random: np.random.Generator

    @classmethod
    def draw(cls, seed: int, images: int = 500) -> "World":
        random = np.random.default_rng(seed)
        image = np.arange(images)[:, None]

        def top(odds: Array) -> Array:
            return np.argsort(-odds, axis=1)[:, :3]

        present = top(FREQUENCY + random.gumbel(size=(images, OBJECTS)))
        asked = []
        for lean, chance in [(0, 1), (1, 0), (2, 1)]:  # random, popular, adversarial
            odds = lean * FREQUENCY + chance * random.gumbel(size=(images, OBJECTS))
            odds[image, present] = -np.inf
            asked.append(np.hstack([present, top(odds)]))
        data, rows, column = np.indices((3, images, 6)).reshape(3, -1)
        return cls(Labelled(data, rows, np.ravel(asked), column < 3), _error(random, images), random)

    def answers(self, margin: Array) -> Decoded:
        yes = margin > 0
        return Decoded(yes, ~yes, (yes == self.questions.present) * 1.0, margin)

    def _margin(self, error: Array) -> Array:
        return np.asarray(
            2.0 * self.questions.present - 1.3 + error[self.questions.image, self.questions.text]
        )

    def plain(self) -> Decoded:
        return self.answers(self._margin(self.error))

    def rival(self, noise: float = 1.0) -> Decoded:
        """A scorer whose errors correlate 0.9 with the plain ones, and which says yes more often."""
        error = 0.9 * self.error + np.sqrt(1 - 0.9**2) * _error(self.random, len(self.error))
        return self.answers(self._margin(noise * error) + 0.3)

    def priors(self) -> Decoded:
        """The plain margin plus a constant for each object, from how often its label is yes."""
        text, present = self.questions.text, self.questions.present
        odds = (np.bincount(text, present) + 1) / (np.bincount(text, ~present) + 1)
        return self.answers(self._margin(self.error) + 0.5 * np.log(odds)[text])


def _error(random: np.random.Generator, images: int) -> Array:
    """A fifth of the variance is common to an image's questions."""
    return np.asarray(
        np.sqrt(0.2) * random.normal(size=(images, 1)) + np.sqrt(0.8) * random.normal(size=(images, OBJECTS))
    )


def true_residual(noise: float, worlds: int = 10) -> float:
    """A rival's residual on 20,000 images, averaged over worlds that no run uses."""
    residuals = []
    for seed in range(worlds):
        world = World.draw(10**6 + seed, images=20_000)
        plain, rival, questions = world.plain(), world.rival(noise), world.questions
        for rows in (questions.data == data for data in range(3)):
            control = matched(ranks(plain.margin[rows]), int(rival.yes[rows].sum()))
            right = np.where(questions.present[rows], control, 1 - control)
            residuals.append(rival.right[rows].mean() - right.mean())
    return float(np.mean(residuals))


def trial(seed: int, truth: float, resamples: int = RESAMPLES) -> dict[str, bool]:
    """What the audit says of one world. As in `decode audit`, a decoder has four rows: pooled is the last."""
    world = World.draw(seed)
    plain, data = world.plain(), world.questions.data
    subsets = [np.flatnonzero(data == each) for each in range(3)] + [np.arange(len(data))]
    scopes = [Scope(world.questions, rows, plain.margin, resamples) for rows in subsets]
    better, priors, *nulls = (
        [scope.split(plain, decoder) for scope in scopes]
        for decoder in [world.rival(BETTER), world.priors(), *(world.rival() for _ in range(6))]
    )
    null, gained = nulls[0][-1].terms["residual"], better[-1].terms["residual"]
    six = judge([split for splits in nulls for split in splits])
    return {
        "null significant": null.value > 0 and null.p < LEVEL,
        "null covered": null.low <= 0 <= null.high,
        "better covered": gained.low <= truth <= gained.high,
        "better real": judge(better)[-1].name == "real",
        "six nulls real": any(verdict.name == "real" for verdict in six),
        "priors real": any(verdict.name == "real" for verdict in judge(priors)),
        "priors named": judge(priors)[-1].name == "priors",
    }


TARGETS = {
    "null significant": ("An equally good scorer has a significant positive residual (unadjusted)", 0, 0.04),
    "null covered": ("Its interval covers zero", 0.93, 0.98),
    "better covered": ("A better scorer's interval covers its true residual", 0.93, 0.98),
    "better real": ("The better scorer is called real", 0.9, 1),
    "six nulls real": ("Any of six equally good scorers is called real, in any of 24 rows", 0, 0.05),
    "priors real": ("Object priors alone are called real, in any of 4 rows", 0, 0),
    "priors named": ("Object priors alone are called priors, so they do earn a residual", 0.5, 1),
}


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the audit's error rates by simulation.")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    truth = true_residual(BETTER)
    with Pool(options.processes) as pool:
        trials = pool.starmap(trial, [(seed, truth) for seed in range(options.runs)])
    print(f"{options.runs} runs. The better scorer's true residual is {100 * truth:.2f} points.")
    missed = 0
    for key, (claim, low, high) in TARGETS.items():
        rate = np.mean([result[key] for result in trials])
        met = low <= rate <= high
        missed += not met
        print(f"{claim:<74}{rate:7.1%}  {'within' if met else 'OUTSIDE'} {low:.0%} to {high:.0%}")
    return missed


if __name__ == "__main__":
    sys.exit(main())
