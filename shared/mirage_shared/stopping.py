"""How a run ends when the world stops it: a scheduler's signal, or an output with no room."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from mirage_shared.errors import MirageError

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF, errno.EPIPE)


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM and a hang-up as Ctrl-C, so that `finally` blocks commit. Also a decorator.

    A signal that the calling program handles or ignores is left to it.
    """
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _SIGNALS if in_main and signal.getsignal(number) is signal.SIG_DFL]

    def interrupt(*_: object) -> None:
        for number in taken:  # Slurm and torchrun each send one, and the second must not stop the commit
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    try:
        for number in taken:
            signal.signal(number, interrupt)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


class Program(click.Group):
    """A command and its subcommands, none of which ends in a traceback for those two causes."""

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            with sigterm_as_interrupt():
                return super().main(*args, **options)  # click itself ends quietly on a closed pipe
        except OSError as error:
            if error.filename or error.errno not in _OF_WRITING:
                raise
            with suppress(OSError):
                MirageError(
                    f"Cannot write the output: {error.strerror}. Make room, or send it elsewhere."
                ).show()
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):  # or Python would fail again at exit, on what is still buffered
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            sys.exit(1)
