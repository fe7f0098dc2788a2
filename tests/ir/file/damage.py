"""A fuzzer for the graph loader: `python tests/ir/file/damage.py COUNT SEED`.

Each damaged file must load and verify, or raise a ValueError that a person can read, quickly and
in little memory. It runs in a process of its own because it caps that process.
"""

import contextlib
import json
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import fusile as fx
from fusile.ir.file import from_bytes, to_bytes
from fusile.ir.primitive import PRIMITIVES
from fusile.ir.verify import verify

SECONDS_EACH, BYTES_IN_ALL = 2, 512 << 20
ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 65, 2**31, 2**62, 2**63, -(2**63), 10**30, 0.5, float("nan")),
    *(
        "",
        "n",
        "\x1b[2J",
        "\ud800",
        "a" * 300,
        "__import__('os')",
        "ff" * 8,
        [],
        {},
        [[]],
        [0] * 70,
    ),
    *("bool", "int8", "bfloat16", "complex64", "string", "extent", "object", "V8", "hex", "sizes"),
    *("none", "int", "tuple", "spec", "symbol", "sum", "call", "mod", "array", "graph", "dict"),
]


def originals():
    """Files that between them hold every kind of value and every family of primitive."""

    def arrays(x, index):
        y = fx.concat([x[1::2], fx.cumulative_sum(x, axis=0)]) @ np.ones((3, 5), np.float32)
        y[index] = fx.max(y, axis=0)
        y[:1] = 2
        return {"sorted": fx.sort(y.T), "more": [fx.argmax(y), y[y > 0].astype(fx.float16)]}

    def control(x, scale):
        def step(carry, row):
            return fx.cond(row.sum() > 0, lambda: carry + row[row > 0].sum(), lambda: carry), row

        carry, rows = fx.scan(step, fx.zeros(3), x)
        return fx.while_loop(lambda c: c.sum() < 9, lambda c: c * scale + 1, carry), rows

    def signals(x):
        y = fx.nn.conv(x, np.ones((2, 2, 3), np.float32), stride=2, padding=1)
        return fx.fft.rfft(y), fx.linalg.qr(x)

    graphs = [
        fx.capture(arrays, fx.Spec(("n", 3), fx.float32), np.zeros(2, np.int32)),
        fx.capture(control, fx.Spec((2 * fx.dim("n") + 1, 3), fx.float64), 2.0),
        fx.capture(signals, fx.Spec(("n", 2, 6), fx.float32)),
    ]
    return [*map(to_bytes, graphs), Path(__file__).with_name("version1.fusile").read_bytes()]


def take_apart(data):
    """A file's header, its description, and its tensors' bytes."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    return header, json.loads(header["__metadata__"]["fusile.graph"]), data[end:]


def put_together(header, description, tensors):
    if description is not None:
        header = {**header, "__metadata__": {"fusile.graph": json.dumps(description)}}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + tensors


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at = rng.randrange(min(len(data), rng.choice((12, len(data), len(data)))) or 1)
        match rng.randrange(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randrange(1, 20)]
            case 2:
                data[at:at] = rng.randbytes(rng.randrange(1, 20))
            case 3:
                data[at : at + 1] = rng.randbytes(1)
            case _:
                digits = [i for i, byte in enumerate(data) if byte in b"0123456789"]
                if digits:
                    data[rng.choice(digits)] = rng.choice(b"0123456789")
    return bytes(data)


def places_in(tree):
    for key in list(tree) if type(tree) is dict else range(len(tree)):
        yield tree, key
        if type(tree[key]) in (list, dict):
            yield from places_in(tree[key])


def damage_tree(tree, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        if not (places := list(places_in(tree))):
            return
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        old, choice = holder[key], rng.randrange(8)
        if choice < 4 and type(old) is int:
            holder[key] = rng.choice((old + 1, old - 1, rng.randint(0, abs(old)), -old, old << 40))
        elif choice < 4 and type(old) is str and old in PRIMITIVES:
            holder[key] = rng.choice(sorted(PRIMITIVES))
        elif choice == 4:
            del holder[key]
        elif choice == 5 and type(holder) is list:
            holder.insert(key, json.loads(json.dumps(old)))
        else:
            new = other[other_key] if choice == 6 else rng.choice(ODD_VALUES)
            holder[key] = json.loads(json.dumps(new))


def damaged(data, rng):
    header, description, tensors = take_apart(data)
    choice = rng.random()
    if choice < 0.3:
        return damage_bytes(data, rng)
    damage_tree(header if choice < 0.4 else description, rng)
    return put_together(header, None if choice < 0.4 else description, tensors)


def outcome(load):
    try:
        graph = load()
    except ValueError as error:
        message = str(error)
        assert message.startswith("cannot load a graph from"), message
        assert message.isprintable() and len(message) < 1000, message
        return "not valid" if "the graph is not valid" in message else "refused"
    verify(graph)
    assert (str(graph) + graph.to_dot()).replace("\n", "").isprintable()
    assert from_bytes(to_bytes(graph)) == graph
    return "loaded"


def main(count, seed):
    files = originals()
    fx.zeros(1, dtype=fx.bfloat16)  # Its slow import must not count against the first such file.
    with contextlib.suppress(FileNotFoundError):  # Only Linux both tells and enforces this.
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + BYTES_IN_ALL,) * 2)
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged.fusile")
        for number in range(seed, seed + count):
            print(number, file=sys.stderr, flush=True)
            rng = random.Random(number)
            path.write_bytes(damaged(rng.choice(files), rng))
            signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)  # Ends the process if it runs out.
            if number % 2:
                outcomes[outcome(lambda: fx.load_graph(path))] += 1
            else:
                outcomes[outcome(lambda: from_bytes(path.read_bytes()))] += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
