"""Reading files: whole, damaged, of other formats, and with external data."""

import gzip
import pickle

import numpy as np
import onnx
import pytest

import fusile as fx
from fusile.onnx import InputError, ModelError, UnsupportedError
from tests.onnx.building import assert_close, normal, parse

# One weight is large enough to be read apart from the protobuf.
W, B, X = normal(3, 2000), normal(2000), normal(2, 3)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 12\n"


def proto():
    return parse("m (float[n, 3] x) => (float y) { y = Gemm(x, w, b) }", w=W, b=B)


def check(source):
    assert_close(fx.onnx.load(source)(x=X)["y"], X @ W + B)


def test_paths_bytes_and_protos(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(proto(), path)
    for source in (path, str(path), path.read_bytes(), memoryview(path.read_bytes()), proto()):
        check(source)
    with pytest.raises(FileNotFoundError):
        fx.onnx.load(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto"):
        fx.onnx.load(3)


def test_a_model_outlives_its_file(tmp_path):
    onnx.save(proto(), tmp_path / "model.onnx")
    model = fx.onnx.load(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(b"")
    assert_close(model(x=X)["y"], X @ W + B)


def test_a_truncated_file_is_named_as_such():
    model = proto()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in [*range(1, 60), *range(60, len(data), 997), *range(len(data) - 60, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            fx.onnx.load(data[:length])


def test_damage_gives_only_our_own_errors():
    data, rng, refused = proto().SerializeToString(), np.random.default_rng(0), 0
    for position in [*range(90), *range(len(data) - 90, len(data))] * 3:
        damaged = bytearray(data)
        damaged[position] = rng.integers(256)
        try:
            with fx.use_backend("numpy"):
                fx.onnx.load(damaged)(x=X)
        except (ModelError, UnsupportedError, InputError):
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (POINTER, "Git LFS pointer"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (pickle.dumps({"weight": 1}), "pickle"),
        (b'\x10\0\0\0\0\0\0\0{"a": {}}', "safetensors"),
        (b"just some words", "another format"),
    ],
)
def test_other_formats_are_named(data, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=f"model.onnx .*{message}"):
        fx.onnx.load(tmp_path / "model.onnx")


@pytest.fixture
def path(tmp_path):
    """A model with its weights in the file ``weights.bin`` beside it."""
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(proto(), path, save_as_external_data=True, location="weights.bin")
    return path


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def test_external_data(path, backend):
    check(path)
    assert_close(pickle.loads(pickle.dumps(fx.onnx.load(path)))(x=X)["y"], X @ W + B)
    with pytest.raises(ModelError, match="load it by its path"):
        fx.onnx.load(path.read_bytes())


def test_external_data_outside_the_folder_is_refused(path, tmp_path):
    outside = path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    path.with_name("link.bin").symlink_to(outside)
    path.with_name("up").symlink_to(tmp_path)
    for location in ("../weights.bin", outside, "link.bin", "up/weights.bin"):
        point_at(path, location=location)
        with pytest.raises(ModelError, match="outside the model's folder"):
            fx.onnx.load(path)


def test_external_data_in_the_layout_of_a_hub_cache(path, tmp_path):
    snapshot = tmp_path / "models--a--b" / "snapshots" / "0a1b" / "onnx"
    snapshot.mkdir(parents=True)
    blobs = path.parent.rename(tmp_path / "models--a--b" / "blobs")
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(blobs / name)
    check(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("contents", "message"), [(None, "missing"), (b"", "truncated"), (POINTER, "Git LFS pointer")]
)
def test_bad_external_data_is_named(path, contents, message):
    path.with_name("weights.bin").unlink()
    if contents is not None:
        path.with_name("weights.bin").write_bytes(contents)
    with pytest.raises(ModelError, match=f"'weights.bin' is .*{message}"):
        fx.onnx.load(path)


@pytest.mark.parametrize("entries", [{"offset": -4}, {"length": 8}, {"offset": "many"}])
def test_bad_places_in_external_data_are_refused(path, entries):
    point_at(path, **entries)
    with pytest.raises(ModelError, match="the tensor 'w'"):
        fx.onnx.load(path)
