"""Checkpoints: resuming, mismatches, damaged files and the format."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fusile as fx
from fusile import nn, optim


def new_run(seed):
    nn.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm(8), nn.Dropout(0.2), nn.Linear(8, 1))
    optimizer = optim.Adam(model, optim.CosineDecay(0.01, 10))
    return {"model": model, "optimizer": optimizer, "rng": fx.random.default_rng(seed)}


@fx.jit
def train(model, optimizer, rng):
    x = rng.normal(size=(16, 3), dtype=fx.float32)
    optimizer.step(model, fx.grad(lambda model: nn.mse_loss(model(x), x[:, :1]))(model))


def contents(tree):
    return [np.asarray(x).tobytes() for part in tree.values() for x in part.state_dict().values()]


def test_a_resumed_run_gives_the_same_bits(backend, tmp_path):
    run, resumed = new_run(0), new_run(1)
    for step in range(6):
        if step == 3:
            nn.save_checkpoint(tmp_path / "run", run, {"step": step})
        train(**run)
    assert contents(resumed) != contents(run)
    for _ in range(nn.load_checkpoint(tmp_path / "run", resumed)["step"], 6):
        train(**resumed)
    assert contents(resumed) == contents(run)


def test_every_mismatch_is_named_and_nothing_changes(tmp_path):
    tree = {name: fx.zeros(2) for name in ("fine", "absent", "short", "counted")}
    saved = {"fine": np.ones(2), "short": np.ones(1), "counted": np.ones(2, int), "odd": np.ones(2)}
    nn.save_checkpoint(tmp_path / "file", saved)
    with pytest.raises(ValueError) as error:
        nn.load_checkpoint(tmp_path / "file", tree)
    for problem in ("missing: absent", "extra: odd", "misshapen: short", "wrong dtype: counted"):
        assert problem in str(error.value)
    assert not tree["fine"].any()
    nn.load_checkpoint(tmp_path / "file", {"fine": tree["fine"], "new": fx.ones(1)}, strict=False)
    assert tree["fine"].all()


def test_views_scalars_and_bfloat16(tmp_path):
    data = np.arange(6.0).reshape(2, 3)
    saved = [data.T, fx.asarray(data).T, fx.asarray(2.5), fx.asarray(data, dtype=fx.bfloat16)]
    loaded = [fx.zeros(x.shape) for x in saved]
    nn.save_checkpoint(tmp_path / "file", saved)
    nn.load_checkpoint(tmp_path / "file", loaded)
    assert [x.tolist() for x in loaded] == [data.T.tolist(), data.T.tolist(), 2.5, data.tolist()]


def test_a_state_dict_is_copied():
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    target.load_state_dict(source.state_dict())
    expected = source.weight.tolist()
    source.weight[...] = 0
    assert target.weight.tolist() == expected


def test_a_failed_save_keeps_the_old_file(tmp_path):
    nn.save_checkpoint(tmp_path / "file", [fx.ones(2)])
    old = (tmp_path / "file").read_bytes()
    with pytest.raises(TypeError, match="cannot hold"):
        nn.save_checkpoint(tmp_path / "file", [fx.asarray(["text"])])
    with pytest.raises(TypeError, match="metadata"):
        nn.save_checkpoint(tmp_path / "file", {"epoch": 3})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_bad_files(tmp_path):
    path, tree = tmp_path / "file", {"x": fx.ones(2)}
    with pytest.raises(FileNotFoundError):
        nn.load_checkpoint(path, tree)
    safetensors.numpy.save_file({"x": np.ones(2)}, path, {"fusile.checkpoint": "2"})
    with pytest.raises(ValueError, match="upgrade"):
        nn.load_checkpoint(path, tree)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="damaged"):
        nn.load_checkpoint(path, tree)


def test_format_1_stays_readable():
    # The file holds `new_run(0)` after three steps.
    run, expected = new_run(1), new_run(0)
    metadata = nn.load_checkpoint(Path(__file__).with_name("checkpoint-1.safetensors"), run)
    with fx.use_backend("numpy"):
        for _ in range(metadata["step"]):
            train(**expected)
    np.testing.assert_allclose(run["model"][3].weight, expected["model"][3].weight, atol=1e-4)
    assert run["optimizer"].steps == 3 and run["rng"].random() == expected["rng"].random()
