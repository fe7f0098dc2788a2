"""Run a jitted network over a large array in chunks, on a Dask cluster.

python examples/dask_inference.py                      # two local workers
python examples/dask_inference.py --scheduler ADDRESS  # a cluster that has fusile installed
"""

import argparse

import numpy as np

import fusile as fx
from fusile import nn

try:
    import dask.array as da
    from dask.distributed import Client
except ImportError:
    raise SystemExit("this needs Dask; install it with: pip install 'fusile[examples]'") from None

FEATURES, CLASSES = 64, 10


def local_cluster():
    """Two worker processes on this machine, each with one thread for Dask and one for kernels."""
    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # Dask always serves its metrics; keep them local.
        scheduler_kwargs={"dashboard": False},
        env={"FUSILE_NUM_THREADS": "1"},
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=250_000)
    parser.add_argument("--scheduler", help="the address of a running Dask scheduler")
    options = parser.parse_args(arguments)

    # The weights are random here. `nn.load_checkpoint(path, model)` would bring trained ones.
    nn.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 128), nn.GELU(), nn.Linear(128, CLASSES)).eval()

    # This is pickled with the weights and without machine code. Each worker compiles for itself.
    @fx.jit
    def classify(rows):
        return model(rows).argmax(axis=1)

    with Client(options.scheduler) if options.scheduler else local_cluster():
        shape, chunks = (options.rows, FEATURES), (30_000, FEATURES)  # The last chunk is shorter.
        rows = da.random.default_rng(0).standard_normal(shape, chunks=chunks, dtype=np.float32)
        classes = rows.map_blocks(classify, drop_axis=1, meta=np.empty(0, np.int64))
        counts = da.bincount(classes, minlength=CLASSES).compute()
    print(f"{counts.sum()} rows in {rows.npartitions} chunks; rows by class: {counts.tolist()}")


if __name__ == "__main__":
    main()
