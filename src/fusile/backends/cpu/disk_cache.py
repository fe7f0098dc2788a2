"""Compiled objects on disk, so that a new process need not compile them again.

An entry is machine code, so the folder must be the user's alone. Any trouble with it only costs a
compile.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile

from fusile.locks import fork_safe_import

_DIGEST_BYTES = 32
ENTRY_LIMIT = 20_000


def _folder() -> str | None:
    folder = os.environ.get("FUSILE_CACHE_DIR")
    if not folder:
        folder = fork_safe_import("platformdirs").user_cache_dir("fusile")
    folder = os.path.join(folder, "kernels")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return None
    others_can_write = hasattr(os, "getuid") and (
        status.st_uid != os.getuid() or status.st_mode & 0o022
    )
    return None if others_can_write else folder


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    """The object stored under a digest, unless it is missing or damaged."""
    if (folder := _folder()) is None:
        return None
    try:
        with open(os.path.join(folder, key), "rb") as file:
            content = file.read()
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    return code if content[:_DIGEST_BYTES] == _checksum(key, code) else None


def store(key: str, code: bytes) -> None:
    """Keep an object under a digest. Readers see all of it or none."""
    if (folder := _folder()) is None:
        return
    with contextlib.suppress(OSError):
        descriptor, temporary = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(temporary, os.path.join(folder, key))
        except BaseException:
            os.unlink(temporary)
            raise
        if key.endswith("00"):  # One store in 256 looks at the folder's size.
            _prune(folder)


def _prune(folder: str) -> None:
    entries = list(os.scandir(folder))
    if len(entries) > ENTRY_LIMIT:
        entries.sort(key=lambda entry: entry.stat().st_atime)
        for entry in entries[: len(entries) - ENTRY_LIMIT // 2]:
            os.unlink(entry.path)
