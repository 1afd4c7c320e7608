"""A hash of the code behind a user's condition, so that an edit never meets the old logits."""

import ast
import inspect
import linecache
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType
from typing import Any

import numpy as np

from shared.errors import MirageError
from shared.naming import digest

_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_OURS = ("shared", "stage1_extract", "stage2_decode")


def fingerprint(function: Callable[..., Any]) -> Callable[[], str]:
    """Covers the function's file, the user's other code that it names, and the values that it names.

    The file is read now, while it is the code that runs. The rest waits for the first call, since the
    helpers below the function do not exist yet.
    """
    source = _source(inspect.unwrap(function), function.__name__)
    if not source:
        raise MirageError(f"The source of {function.__name__} cannot be read. Define it in a file.")
    return cache(lambda: digest([source, *_named_by(function, function.__name__, {id(function)})]))


def _source(thing: Any, condition: str) -> str:
    """The file's syntax tree, less comments and the decoders and other conditions that nothing calls."""
    file = inspect.getfile(thing)
    linecache.checkcache(file)
    tree = ast.parse("".join(linecache.getlines(file)))
    called = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {condition}
    tree.body = [node for node in tree.body if not _registered(node) or getattr(node, "name", "") in called]
    return ast.unparse(tree)


def _registered(node: ast.stmt) -> bool:
    marks = [ast.unparse(getattr(mark, "func", mark)) for mark in getattr(node, "decorator_list", [])]
    return any(mark.rpartition(".")[2] in ("condition", "decoder") for mark in marks)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(item) for item in code.co_consts if isinstance(item, CodeType)))


def _named_by(function: Any, condition: str, seen: set[int]) -> Iterator[str]:
    function = inspect.unwrap(function)
    values = {name: function.__globals__.get(name) for name in sorted(_names(function.__code__))}
    for name, value in (values | dict(inspect.getclosurevars(function).nonlocals)).items():
        if isinstance(value, np.ndarray):
            yield f"{name}={digest(value.tobytes().hex())}"
        elif isinstance(value, int | float | str | tuple | list | dict) and " at 0x" not in repr(value):
            yield f"{name}={value!r}"
        elif id(value) not in seen and _is_users_code(value):
            seen.add(id(value))
            yield _source(inspect.unwrap(value), condition)
            if inspect.isfunction(inspect.unwrap(value)):
                yield from _named_by(value, condition, seen)


def _is_users_code(value: Any) -> bool:
    try:
        file = inspect.getfile(inspect.unwrap(value))
    except (TypeError, OSError):  # a built-in, or no code at all
        return False
    module = value.__name__ if inspect.ismodule(value) else value.__module__
    return file.endswith(".py") and not file.startswith(_INSTALLED) and module.split(".")[0] not in _OURS
