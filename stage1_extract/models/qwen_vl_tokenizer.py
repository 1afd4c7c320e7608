"""Qwen-VL's tokenizer: byte-pair encoding from the ranks in qwen.tiktoken."""

import base64
import unicodedata
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

_WORDS = Split(
    Regex(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
        r"|\s+(?!\S)|\s+"
    ),
    "isolated",
)

# No file holds their ids: they count up from the number of ranks.
_SPECIAL = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<|extra_{number}|>" for number in range(205)),
    *("<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>", "<img>", "</img>", "<imgpad>"),
)


class QwenTokenizer:
    def __init__(self, path: Path) -> None:
        fields = path.read_bytes().split()
        self.ranks = {
            base64.b64decode(t): int(rank) for t, rank in zip(fields[::2], fields[1::2], strict=True)
        }
        self.special = {token: len(self.ranks) + index for index, token in enumerate(_SPECIAL)}
        self._merged = lru_cache(2**14)(self._merge)

    def encode(self, text: str) -> list[int]:
        """Plain text: this never gives a special token."""
        words = _WORDS.pre_tokenize_str(unicodedata.normalize("NFC", text))
        return [rank for word, _ in words for rank in self._merged(word.encode())]

    def _merge(self, word: bytes) -> list[int]:
        if word in self.ranks:
            return [self.ranks[word]]
        pieces = [bytes([byte]) for byte in word]
        while pairs := [
            (self.ranks[a + b], at) for at, (a, b) in enumerate(pairwise(pieces)) if a + b in self.ranks
        ]:
            at = min(pairs)[1]
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
        return [self.ranks[piece] for piece in pieces]

    def texts(self) -> list[str]:
        ranked = sorted(self.ranks, key=self.ranks.__getitem__)
        return [*(token.decode(errors="replace") for token in ranked), *_SPECIAL]
