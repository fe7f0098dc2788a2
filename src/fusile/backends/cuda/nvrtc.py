"""Compiling the text of kernels with NVRTC, which needs neither a GPU nor a C compiler."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fusile.backends.cuda.driver import gpu
from fusile.ir.extras import require
from fusile.runtime import disk_cache
from fusile.runtime.caches import Cache
from fusile.runtime.counters import totals
from fusile.runtime.devices import NoDeviceError

# No multiply-add is fused, since `a * b - a * b` must be zero.
_OPTIONS = ("--std=c++17", "--fmad=false", "--minimal", "-default-device", "--disable-warnings")
_MOST_THREADS = 8
_loaded: Cache[Callable[..., None]] = Cache(2048)


@functools.cache
def library() -> dict[str, bytes]:
    """The files that kernels include, by name."""
    return {
        x.name: x.read_bytes() for x in sorted(Path(__file__).with_name("library").glob("*.cuh"))
    }


@functools.cache
def _api() -> Any:
    api = require("cuda.bindings.nvrtc", "cuda")
    try:
        api.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise NoDeviceError(
            "the GPU needs NVIDIA's compiler library, NVRTC; install it with: "
            "pip install 'fusile[cuda]'"
        ) from error
    return api


def _output(program: Any, kind: str) -> bytes:
    output = bytearray(getattr(_api(), f"nvrtcGet{kind}Size")(program)[1])
    getattr(_api(), f"nvrtcGet{kind}")(program, output)
    return bytes(output)


def compiled(text: str, architecture: str, kind: str = "CUBIN") -> bytes:
    """A kernel as machine code, or with ``kind="PTX"`` as assembly."""
    api, files = _api(), library()
    names = [name.encode() for name in files]
    _, program = api.nvrtcCreateProgram(
        text.encode(), b"kernel.cu", len(files), [*files.values()], names
    )
    try:
        options = [x.encode() for x in (*_OPTIONS, f"--gpu-architecture={architecture}")]
        [status] = api.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _output(program, "ProgramLog").decode(errors="replace").rstrip("\0")
            raise RuntimeError(f"NVRTC cannot compile a kernel for {architecture}: {log[:2000]}")
        return _output(program, kind)
    finally:
        api.nvrtcDestroyProgram(program)


@functools.cache
def _settings(architecture: str) -> bytes:
    return hashlib.sha256(
        repr((_api().nvrtcVersion()[1:], _OPTIONS, architecture, library())).encode()
    ).digest()


def _image(text: str) -> tuple[bytes, bool]:
    """A kernel's machine code, and whether the disk did not have it."""
    architecture = gpu().architecture
    key = hashlib.sha256(_settings(architecture) + text.encode()).hexdigest()
    if (image := disk_cache.load(key)) is not None:
        return image, False
    disk_cache.store(key, image := compiled(text, architecture))
    return image, True


def load_all(texts: Iterable[str]) -> dict[str, Callable[..., None]]:
    """For each kernel, the function that launches it. New ones compile side by side."""
    found: dict[str, Any] = {text: _loaded.get(text) for text in texts}
    if missing := [text for text, launch in found.items() if launch is None]:
        with ThreadPoolExecutor(_MOST_THREADS) as pool:
            images = list(pool.map(_image, missing))
        with gpu() as device:
            for text, (image, is_new) in zip(missing, images):
                found[text] = _loaded.put(text, device.load(image))
                totals.compiles += is_new
    return found
