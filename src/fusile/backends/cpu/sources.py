"""Telling whether two processes run the same compiler."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The packages whose code decides what a kernel's text is.
_PACKAGES = ("dims", "ir", "passes", "fusion", os.path.join("backends", "cpu"))
# Some of them were imported a moment before this module.
_IMPORTED_AT = time.time_ns() - 10**9


def fingerprint() -> str | None:
    """A digest of where and when those files were written, or None if others may be running.

    That is so once a file has changed under this process, as in an upgrade.
    """
    return _fingerprint(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _fingerprint(modules: int) -> str | None:
    """It is taken again after each import, which could have read a newer file."""
    try:
        files = [file for name in _PACKAGES for file in _stamps(os.path.join(_ROOT, name))]
    except OSError:  # As inside a zip archive.
        return None
    if not files or any(changed >= _IMPORTED_AT for *_, changed in files):
        return None
    return hashlib.sha256(repr((sys.platform, sys.version, sorted(files))).encode()).hexdigest()


def _stamps(folder: str) -> list[tuple[str, int, int, int]]:
    stamps = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                # An installer may set the time of writing, but not that of the last change.
                stamps.append((entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            elif entry.name != "__pycache__" and entry.is_dir():
                stamps += _stamps(entry.path)
    return stamps
