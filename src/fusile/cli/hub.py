"""Fetching a model from the Hugging Face Hub."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path

from fusile.ir.extras import require

_ADDRESS = re.compile(r"hf:(?://)?([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def download(address: str) -> Path:
    """The cached copy of ``hf:owner/name[@revision]/path``, with its external data beside it."""
    if not (parts := _ADDRESS.fullmatch(address)):
        raise ValueError(
            f"{address} names no file; write hf:OWNER/NAME/PATH, as in "
            "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
        )
    repository, revision, name = parts.groups()
    path = _fetch(repository, name, revision)
    if name.endswith(".onnx"):
        for location in _external_files(path):
            _fetch(repository, posixpath.join(posixpath.dirname(name), location), revision)
    return path


def _fetch(repository: str, name: str, revision: str | None) -> Path:
    hub = require("huggingface_hub", "hub")
    try:
        # It draws its own progress bar, resumes, and keeps the file for next time.
        return Path(hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # Its HTTP library, and so its errors, vary with the release.
        raise OSError(
            f"cannot download {name} from {repository}: {' '.join(str(error).split())}"
        ) from None


def _external_files(path: Path) -> list[str]:
    """The files that hold a model's weights. The loader refuses any outside its folder."""
    require("onnx", "onnx")
    from fusile.onnx.files import read_model

    locations = {
        posixpath.normpath(entry.value)
        for tensor in read_model(path)[0].graph.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return sorted(name for name in locations if name.split("/")[0] not in ("", ".", ".."))
