"""The constraint, and the filters of sampling, with transformers' rules for ties.

Arrays are [token, question]. Tokens are in the order of their ids, which breaks ties.
"""

from typing import NamedTuple


class Sampler(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 is no limit
    top_p: float = 1.0
