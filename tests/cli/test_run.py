"""`fusile run`: the ways in, the ways out, and people's mistakes."""

import json
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import safetensors.numpy

import fusile as fx

GOOD = "-i 'x=[[1, 2, 3]]' -i ids=[0]"


def test_every_way_to_give_inputs(fusile, model, case):
    x, ids, scores = case
    as_text = json.dumps({"x": x.tolist(), "ids": ids.tolist()})
    np.save("x.npy", np.asfortranarray(x).astype(">f8"))
    np.savez("unnamed.npz", ids)
    np.savez_compressed("lr=0.1.npz", x=x, ids=ids.astype(float))
    safetensors.numpy.save_file({"x": x, "ids": ids}, "both.bin")
    Path("windows.json").write_text(as_text, "utf-16")
    for inputs in [
        "-i x=x.npy -i ids=unnamed.npz",
        "-i lr=0.1.npz",
        "-i both.bin",
        "-i ids=both.bin -i x=lr=0.1.npz",
        "-i windows.json",
        f"-i '{as_text}'",
        "-i x=x.npy -i 'ids=[3, 0]' --backend numpy",
        "-i -",
    ]:
        outputs = fusile(f"run {model} {inputs} --json", stdin=as_text)["outputs"]
        np.testing.assert_allclose(outputs["scores"]["values"], scores, rtol=1e-5)
        assert outputs["scores"]["mean"] == pytest.approx(scores.mean(), rel=1e-5)
        assert outputs["best"]["values"] == scores.argmax(axis=1).tolist()


def test_every_way_to_keep_outputs(fusile, model, case):
    x, ids, scores = case
    np.savez("inputs.npz", x=x, ids=ids)
    readers = {
        "out.npz": np.load,
        "out.safetensors": safetensors.numpy.load_file,
        "out.json": lambda name: json.loads(Path(name).read_text()),
        "out.npy --only scores": lambda name: {"scores": np.load(name)},
    }
    for destination, read in readers.items():
        printed = fusile(f"run {model} -i inputs.npz -o {destination}")
        assert re.search(rf"scores +float32\[2, 2\] +{scores.min():.5g} ", printed)
        np.testing.assert_allclose(read(destination.split()[0])["scores"], scores, rtol=1e-5)
    assert "pick one with --only" in fusile(f"run {model} -i inputs.npz -o out.npy", 2)
    assert np.load("out.npy").shape == (2, 2)


def test_results_of_awkward_dtypes_and_names(fusile):
    def f(x):
        return {"file": x * 2, "more": [fx.asarray(["é"]), fx.asarray(1j), x / 0]}

    fx.capture(f, fx.Spec(("n",), fx.bfloat16)).save("f.fusile")
    safetensors.numpy.save_file({"x": np.array([1.5, 0], fx.bfloat16)}, "x.safetensors")
    outputs = fusile("run f.fusile -i x.safetensors --json")["outputs"]
    assert {name: output["values"] for name, output in outputs.items()} == {
        "file": [3, 0],
        "more.0": ["é"],
        "more.1": [0, 1],
        "more.2": ["Infinity", "NaN"],
    }
    fusile("run f.fusile -i [2] -o out.npz")
    assert [x.tolist() for x in np.load("out.npz").values()] == [[4], ["é"], 1j, [np.inf]]
    assert "string output 'more.0'" in fusile("run f.fusile -i [2] -o out.safetensors", 2)


def test_sequences_go_in_and_out(fusile):
    text = """<ir_version: 9, opset_import: ["": 18]>
    g (seq(float[n]) items, float[n] x) => (seq(float[n]) more)
    { more = SequenceInsert(items, x) }"""
    onnx.save(onnx.parser.parse_model(text), "g.onnx")
    outputs = fusile("run g.onnx -i 'items=[[1], [2, 3]]' -i x=[4] --json")["outputs"]
    assert [output["values"] for output in outputs.values()] == [[1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("-i 'x=[[1, 2, 3]]'", r"missing the input 'ids'(.|\n)*ids: int64\[batch\]"),
        (f"{GOOD} -i id=[0]", r"no input 'id'(.|\n)*x: float32\[batch, 3\]"),
        (f"{GOOD} -i ids=[1]", "'ids' is given twice"),
        ("-i x=[1,2,3] -i ids=[0]", r"float32\[batch, 3\]"),
        ("-i x=[[1,2,3]] -i ids=[0,1]", r"'batch' is 1 in 'x' but 2|here batch = 1"),
        ("-i x=[[1,2,3]] -i ids=[0.5]", "holds 0.5, which a cast"),
        ("-i x=[[1,2,3]] -i ids=[9223372036854775808]", "holds 9223372036854775808"),
        ("-i x=[[1,2,3]] -i ids=[4]", "index 4 is out of bounds.*Gather"),
        ("-i x=[[1,2,3],[1]] -i ids=[0,0]", "input 'x'"),
        ("""-i 'x=[["1",2,3]]' -i ids=[0]""", "input 'x' is str"),
        ("-i x=[[null,2,3]] -i ids=[0]", "input 'x' holds a null"),
        ("-i [[1,2,3]]", "say which input"),
        ("-i x=[[1,2,3]", "not valid JSON"),
        ("-i x=absent.npy", "no file 'absent.npy'"),
        ("-i x=cut.npy", "cut.npy is truncated"),
        ("-i cut.npz", "cut.npz is truncated"),
        ("-i cut.safetensors", "cut.safetensors is truncated"),
        ("-i objects.npy", "pickled Python objects"),
        ("-i x=table.csv", "not a .npy, .npz, .safetensors or JSON file"),
        ("-i x=pointer.npy", "Git LFS pointer"),
        ("-i x=.", "Is a directory"),
        (f"{GOOD} -o out.txt", "must end in one of"),
        (f"{GOOD} -o absent/out.npz", "no folder 'absent'"),
        (f"{GOOD} --only score", "no output 'score'; it has scores, best"),
    ],
)
def test_a_mistake_is_named(fusile, model, inputs, message):
    np.save("cut.npy", np.ones(99))
    np.savez("cut.npz", x=np.ones(99))
    safetensors.numpy.save_file({"x": np.ones(99)}, "cut.safetensors")
    for path in Path().glob("cut.*"):
        path.write_bytes(path.read_bytes()[:-300])
    np.save("objects.npy", {"x": 1})
    Path("table.csv").write_text("1,2,3\n")
    Path("pointer.npy").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert re.search(message, fusile(f"run {model} {inputs}", 2))


def test_a_bad_model_file_is_named(fusile, model):
    whole = Path(model).read_bytes()
    assert "absent.onnx: No such file" in fusile("run absent.onnx", 2)
    for contents, message in [
        (whole[:-20], "truncated"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(99), "zip archive"),
        (safetensors.numpy.save({"w": np.ones(2)}), "no fusile graph in it"),
    ]:
        Path(model).write_bytes(contents)
        assert message in fusile(f"run {model}", 2)
