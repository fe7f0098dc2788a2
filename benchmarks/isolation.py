"""Runs a measurement in a new interpreter, for start-up times and peak memory."""

import faulthandler
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

CASE_TIME_LIMIT = 300


def in_new_process(
    function: Callable[..., Result], *arguments: Any, cache_folder: str | None = None
) -> Result:
    """Call `function` in a new interpreter whose compile caches lie in `cache_folder`, if given."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, arguments, cache_folder).result()


def peak_resident_bytes() -> int:
    """Return the most memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would include the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _call(
    function: Callable[..., Result], arguments: tuple[Any, ...], cache_folder: str | None
) -> Result:
    faulthandler.dump_traceback_later(CASE_TIME_LIMIT - 10, exit=True)
    if cache_folder is not None:
        # torch.compile keeps precompiled headers in the temporary folder.
        for variable in ("FUSILE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"):
            os.environ[variable] = cache_folder
        tempfile.tempdir = cache_folder
    return function(*arguments)
