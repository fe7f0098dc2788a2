"""Two real MPI ranks, which talk only through shared memory and the loopback interface."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap

import numpy as np
import pytest
from safetensors.numpy import load_file

from examples import digits

LOCAL = {
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "FUSILE_NUM_THREADS": "1",
}
PRELUDE = """
import sys, numpy as np, fusile as fx
from fusile import distributed, nn
"""


def mpiexec(*arguments):
    """The exit status and the output of two ranks of Python."""
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    assert launcher, "install the mpi extra"
    local = ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1"]
    with subprocess.Popen(
        [launcher, *local, "-n", "2", sys.executable, *arguments],
        env=os.environ | LOCAL,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = job.communicate(timeout=90)[0]
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # The launcher passes it on to the ranks.
            raise
    return job.returncode, output


def on_two_ranks(script):
    return mpiexec("-c", PRELUDE + textwrap.dedent(script))


def test_two_ranks_train_as_one_process_does(tmp_path):
    status, output = mpiexec(digits.__file__, "--epochs", "1", "--output", tmp_path / "two")
    assert status == 0 and output.count("held-out accuracy") == 1, output
    digits.main(["--epochs", "1", "--output", str(tmp_path / "one")])
    one, two = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("one", "two"))
    assert one.keys() == two.keys()
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-4, err_msg=name)


def test_broadcast_and_average():
    status, output = on_two_ranks("""
        import pytest
        rank = distributed.rank()
        distributed._MESSAGE_BYTES = 64  # Several messages, even for these small arrays.

        def network(seed):
            norm = nn.BatchNorm(5)
            norm.running_mean += seed
            return nn.Sequential(nn.Linear(4, 5, rng=seed), norm, nn.Dropout(rng=seed))

        model = network(rank)
        distributed.broadcast(model, root=1)
        for name, x in network(1).state_dict().items():
            assert model.state_dict()[name].tolist() == x.tolist(), name

        half, host = fx.full(3, 60000 * rank, dtype=fx.float16), np.arange(40.0).reshape(5, 8)
        mean = distributed.average({"a": [half, fx.ones(0)], "b": host.T + rank, "c": 1.0 * rank})
        assert mean["a"][0].tolist() == [30000] * 3 and mean["a"][0].dtype == fx.float16
        assert mean["b"].tolist() == (host.T + 0.5).tolist() and mean["c"] == 0.5

        with pytest.raises(ValueError, match="ranks disagree"):
            distributed.average(fx.ones(2 + rank))
        with pytest.raises(ValueError, match="no rank 2"):
            distributed.broadcast(model, root=2)
        with pytest.raises(TypeError, match="cast it"):
            distributed.average(fx.arange(2))
        with pytest.raises(fx.TraceError, match="outside jit"):
            fx.jit(distributed.average)(fx.ones(2))
        print("finished")
    """)
    assert status == 0 and output.count("finished") == 2, output


@pytest.mark.parametrize(
    ("ending", "message"),
    [("1 / 0", "ZeroDivisionError"), ("sys.exit()", "rank 1 exited while rank 0 waited")],
)
def test_one_rank_ending_ends_the_job(ending, message):
    status, output = on_two_ranks(f"""
        if distributed.rank() == 1:
            {ending}
        distributed.average(np.ones(3))
    """)
    assert status != 0 and message in output, output


def test_an_error_before_the_first_call_ends_the_job():
    status, output = on_two_ranks("""
        import os
        assert os.environ["PMI_RANK"] == "0", "no data here"
        distributed.average(np.ones(3))
    """)
    assert status != 0 and "no data here" in output, output


def test_the_missing_extra_is_named():
    script = PRELUDE + "sys.modules['mpi4py'] = None\ndistributed.rank()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'fusile[mpi]'" in result.stderr
