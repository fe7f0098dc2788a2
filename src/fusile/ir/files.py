"""Writing a file so that it is either the old one or the new one, never a part of either."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

__all__ = ["write_atomically"]


def write_atomically(path: str | os.PathLike[str], write: Callable[[Path], object]) -> None:
    """Have `write` fill a temporary file in the folder of `path`, then move it over `path`.

    If anything fails, the old file stays whole and the temporary one is removed. A replaced file
    keeps its permissions, and a symbolic link is written through. The temporary file exists,
    empty, when `write` gets it, and has the suffix of `path`.
    """
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        write(Path(path))  # A pipe or a device such as /dev/stdout must not be replaced.
        return
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".fusile-{os.urandom(8).hex()}{Path(path).suffix}"
    try:
        temporary.touch(exist_ok=False)
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        temporary.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)  # Private from the first byte on.
        write(temporary)
        with open(temporary, "r+b") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        os.replace(temporary, target)
    except OSError as error:
        if error.errno and str(error.filename) == str(temporary):
            # The user has never heard of the temporary file.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
