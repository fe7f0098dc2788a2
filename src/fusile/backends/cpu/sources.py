"""Telling whether two processes run the same compiler."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from typing import NamedTuple

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The packages whose code decides what a kernel's text is.
_PACKAGES = ("dims", "ir", "passes", "fusion", os.path.join("backends", "cpu"))
# Some of them were imported up to so many nanoseconds before this module.
_IMPORTING = 10**9


class _Stamp(NamedTuple):
    """An installer may set when a file was written, but not when it last changed."""

    path: str
    size: int
    written: int
    changed: int


def fingerprint() -> str | None:
    """A digest of where and when those files were written, or None if other code may be running.

    That is so once the files have changed under this process, as in an upgrade.
    """
    # Any import since the last look could have read a newer file.
    return _AT_IMPORT if _digest_with(len(sys.modules)) == _AT_IMPORT else None


@functools.lru_cache(maxsize=1)
def _digest_with(module_count: int) -> str | None:
    try:
        files = sorted(file for name in _PACKAGES for file in _stamps(os.path.join(_ROOT, name)))
    except OSError:  # As inside a zip archive.
        return None
    if not files or max(file.changed for file in files) > time.time_ns() - _IMPORTING:
        return None
    return hashlib.sha256(repr((sys.platform, sys.version, files)).encode()).hexdigest()


def _stamps(folder: str) -> list[_Stamp]:
    stamps = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                times = status.st_mtime_ns, status.st_ctime_ns
                stamps.append(_Stamp(entry.path, status.st_size, *times))
            elif entry.name != "__pycache__" and entry.is_dir():
                stamps += _stamps(entry.path)
    return stamps


_AT_IMPORT = _digest_with(len(sys.modules))
