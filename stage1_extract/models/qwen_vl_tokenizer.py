"""Qwen-VL's tokenizer: byte-pair encoding from the ranks in qwen.tiktoken."""

import base64
from pathlib import Path

import tiktoken

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)

# No file holds their ids: they count up from the number of ranks.
_SPECIAL = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<|extra_{number}|>" for number in range(205)),
    *("<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>", "<img>", "</img>", "<imgpad>"),
)


def qwen_tokenizer(path: Path) -> tiktoken.Encoding:
    """The file is read here, since tiktoken's reader keeps a copy by its path and would miss a change."""
    lines = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in filter(None, lines)}
    special = {token: len(ranks) + index for index, token in enumerate(_SPECIAL)}
    return tiktoken.Encoding("qwen", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens=special)
