"""The columns of format 1."""

import pyarrow as pa

VERSION = 1

# A row stores this many of its own highest logits, and the same tokens as the clean row's highest.
TOP = 64


def _list_of(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", kind))


LOGITS = pa.schema(
    [
        ("image_hash", pa.string()),  # SHA-256 of the image file's bytes
        ("question", pa.string()),  # as in the question file
        ("prompt", pa.string()),  # as given to the model
        ("shown_hash", pa.string()),  # the image shown in its place, if any
        ("token_ids", _list_of(pa.int32())),  # by falling logit, so the first TOP are the row's own top
        ("logits", _list_of(pa.float32())),
        ("logsumexp", pa.float64()),  # over the whole vocabulary
    ]
)

TOKENS = pa.schema(
    [
        ("token_id", pa.int32()),  # 0 to the vocabulary's size, in order
        ("text", pa.string()),
        ("answer", pa.string()),  # "yes", "no" or null
        ("canonical", pa.bool_()),  # the single "Yes" and "No" that follow this setup's prompt
    ]
)

DATA = pa.schema(
    [
        ("question_id", pa.string()),
        ("image", pa.string()),
        ("question", pa.string()),
        ("label", pa.string()),  # "yes" or "no"
        ("category", pa.string()),  # may be null
        ("image_hash", pa.string()),  # null where the row was left out on purpose
    ]
)
