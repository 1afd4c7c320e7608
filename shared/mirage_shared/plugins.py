"""Running the user's own decoders and conditions, which register themselves on import."""

import importlib.util
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path

from mirage_shared.errors import MirageError
from mirage_shared.naming import digest


def load_plugins(files: Iterable[str | Path]) -> None:
    """Run each file as a module. As for a script, it may import the files beside it."""
    for file in files:
        path = Path(file).resolve()
        if not path.is_file():
            raise MirageError(f"There is no plugin file {file}. Give --plugin a Python file.")
        loader = SourceFileLoader(f"mirage_plugin_{digest(str(path))}", str(path))
        spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
        assert spec is not None
        module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            # From the source: Python's bytecode cache misses a same-size edit made within a second.
            exec(loader.source_to_code(path.read_bytes(), str(path)), module.__dict__)
        except MirageError:
            raise
        except Exception as error:
            raise failure(f"The plugin {file}", str(path), error) from error


def failure(subject: str, file: str, error: Exception) -> MirageError:
    """One message for an exception that came out of the user's code in `file`."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" at {Path(file).name}, line {lines[-1]}" if lines else ""
    return MirageError(f"{subject} failed{place}: {type(error).__name__}: {error}")
