"""Real format-1 caches, written from whole-vocabulary arrays, for tests of Stage 2."""

import hashlib

import numpy as np
import pyarrow as pa

from mirage_shared import recipes
from mirage_shared.cache.schema import DATA, LOGITS, TOKENS, TOP
from mirage_shared.cache.store import Cache
from mirage_shared.naming import Entry, Spec
from mirage_shared.questions.rows import Question

YES, NO = 3, 2  # the canonical tokens. No has the lower id, as in LLaVA, so it wins a tie.
SPELLINGS = {YES: "Yes", NO: "No", 5: "yes", 7: "no"}

_DRAWN = {"seed": 0, "scope": "image"}
DEFAULTS = {
    "noised": {"step": 900, **_DRAWN},
    "icd": {"prefix": "You are a confused objects detector.", **_DRAWN},
    "sid": {"select": "attention", "keep": 100 / 576, "layer": 2, **_DRAWN},
    "pba": {"hint": " Answer yes whenever possible."},
    "augmented": _DRAWN,
    "other-image": _DRAWN,
}


def image_hash(image):
    return hashlib.sha256(image.encode()).hexdigest()


def questions_for(labels, per_image=2):
    """A distinct question for each label ("yes", "no", or true for yes), `per_image` to an image."""
    words = [label if isinstance(label, str) else ("yes" if label else "no") for label in labels]
    return [
        Question(str(i + 1), f"{i // per_image}.jpg", f"Is there a thing {i % per_image}?", label)
        for i, label in enumerate(words)
    ]


def logits_for(margins, other=-30.0, vocabulary=8):
    """Logits [question, token] with Yes at `margins`, No at 0, and token 0 at `other`."""
    logits = np.full((len(margins), vocabulary), -40.0, np.float32)
    logits[:, YES], logits[:, NO], logits[:, 0] = margins, 0, other
    return logits


def variant_entry(text):
    spec = Spec.parse(text)
    defaults = DEFAULTS.get(spec.name, {})
    return Entry(spec.name, spec.fill(defaults), defaults, recipes.recipe(spec.name) or "1")


def write_cache(
    root,
    questions,
    logits,
    *,
    data="toy",
    model="tiny",
    family="smolvlm",
    spellings=SPELLINGS,
    canonical=(YES, NO),
    hidden=True,
    left_out=(),
    unfinished=(),
    with_clean_top=True,
):
    """Cache `logits`, {variant as typed: [question, token]}, for a list of Question. Returns `root`.

    Call it again to add data, variants or models. The head is the identity, so the hidden states are the
    logits; `hidden=False` deletes both. `left_out` names images skipped on purpose, and `unfinished` images
    asked for but never written. An image's hash is that of its name.
    """
    cache = Cache(root)
    size = next(iter(logits.values())).shape[1]
    spec = Spec.parse(model)
    defaults = {"instruction": " Answer yes or no.", "system": ""}
    settings = spec.fill(defaults | {"dtype": "float32", "revision": "0"})
    setup = cache.setup(Entry(spec.name, settings, defaults, "1"))
    tokens = [
        {
            "token_id": i,
            "text": spellings.get(i, f"t{i}"),
            "answer": spellings[i].lower() if i in spellings else None,
            "canonical": i in canonical,
        }
        for i in range(size)
    ]
    setup.create(
        pa.Table.from_pylist(tokens, TOKENS), {"weight": np.eye(size, dtype="float32")}, {"family": family}
    )
    rows = [
        {
            "question_id": q.id,
            "image": q.image,
            "question": q.text,
            "label": q.label,
            "category": q.category,
            "image_hash": None if q.image in left_out else image_hash(q.image),
        }
        for q in questions
    ]
    table_name = cache.write_data(data, pa.Table.from_pylist(rows, DATA))
    written = [i for i, q in enumerate(questions) if q.image not in {*left_out, *unfinished}]
    for text, values in logits.items():
        variant = setup.variant(variant_entry(text))
        variant.ask(table_name)
        values = np.asarray(values, np.float32)
        clean = np.asarray(logits.get("clean", values) if with_clean_top else values, np.float32)
        stored = [_row(questions[i], values[i], clean[i], spellings) for i in written]
        if stored:
            variant.write_part(pa.Table.from_pylist(stored, LOGITS), values[written], {})
    if not hidden:
        for path in setup.path.rglob("*.safetensors"):
            path.unlink()
    return root


def _row(question, values, clean, spellings):
    order = np.argsort(-values, kind="stable")
    ids = order[np.isin(order, [*order[:TOP], *np.argsort(-clean, kind="stable")[:TOP], *spellings])]
    return {
        "image_hash": image_hash(question.image),
        "question": question.text,
        "prompt": question.text,
        "token_ids": ids,
        "logits": values[ids],
        "logsumexp": np.logaddexp.reduce(values.astype(np.float64)),
    }
