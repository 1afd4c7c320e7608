"""What every family does with one of the library's tokenizers."""

from typing import Any

import numpy as np
from tokenizers import Tokenizer

from stage1_extract.models.checkpoint import Checkpoint


def load_tokenizer(checkpoint: Checkpoint, kind: Any) -> Any:
    files = checkpoint.holding("tokenizer.json", "tokenizer.model", "vocab.json")
    return kind.from_pretrained(**files.pretrained)


def plain_backend(tokenizer: Any) -> Any:
    """A copy that reads a special token's spelling as plain text."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.encode_special_tokens = True
    backend.no_padding()  # a fine-tune's tokenizer.json may have either turned on
    backend.no_truncation()
    return backend


def stop_ids(network: Any, tokenizer: Any) -> frozenset[int]:
    stops = np.ravel([network.generation_config.eos_token_id]).tolist()
    return frozenset({*stops, tokenizer.eos_token_id} - {None})


def token_texts(backend: Any, count: int) -> list[str]:
    """Each is decoded after another token, since a decoder drops the space at the start of a text."""
    first = backend.encode("a", add_special_tokens=False).ids
    texts = backend.decode_batch([[*first, i] for i in range(count)], skip_special_tokens=False)
    return [text.partition("a")[2] for text in texts]
