"""Writing a file whole or not at all, and telling what kind of file one is."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

__all__ = ["name_format", "write_atomically"]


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


_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer in place of the real file; run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz file",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"<!doctype html": "a web page, perhaps saved by a download that failed",
    b"<html": "a web page, perhaps saved by a download that failed",
    **{bytes([0x80, protocol]): "a pickle, which fusile never loads" for protocol in range(2, 6)},
    **{bytes([0x08, version]): "an ONNX model; use fusile.onnx.load" for version in range(3, 20)},
}


def name_format(start: bytes) -> str | None:
    """What a file that starts with these bytes is, to follow "it is"; None if that is unclear."""
    if not start:
        return "empty"
    for signature, description in _SIGNATURES.items():
        if start.startswith(signature) or start.lower().startswith(signature):
            return description
    return None
