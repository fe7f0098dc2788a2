"""The matmul, convolution and attention templates on their own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from benchmarks.array_function import Array, floats, generate
from benchmarks.checking import check, widen
from benchmarks.definitions import Case, Measurement, Section, Work
from benchmarks.engines import Engine, Fusile, NumPy
from benchmarks.isolation import in_new_process
from benchmarks.suites.matmul import attention, gemm
from benchmarks.timing import median_time


class Convolution(NamedTuple):
    """A square convolution of one image, padded to keep its size at stride one."""

    side: int
    channels: int
    filters: int
    kernel: int
    stride: int = 1

    def measure(self, engine: Engine, budget: float) -> Measurement:
        """Time it from a channels-last image to a channels-last result, with constant weights."""
        image, weights = generate(
            [
                floats(1, self.side, self.side, self.channels),
                floats(self.filters, self.channels, self.kernel, self.kernel),
            ]
        )
        argument, constant = engine.asarray(image), engine.constant(weights)
        compiled = engine.compile(lambda x: self._apply(engine, x, constant))
        check(compiled(argument), self._apply(NumPy(), widen(image), widen(weights)))
        return Measurement(median_time(lambda: engine.finish(compiled(argument)), budget))

    def case(self) -> Case:
        """Return the convolution as a row of a table."""
        side, channels, filters, kernel, stride = self
        pixels, weights = (side // stride) ** 2, filters * channels * kernel**2
        work = Work(4 * (side**2 * channels + weights + pixels * filters), 2 * pixels * weights)
        return Case(f"conv{kernel}_s{stride}_{side}px_{channels}to{filters}", self.measure, work)

    def _apply(self, engine: Engine, image: Array, weights: Array) -> Array:
        planes = engine.xp.permute_dims(image, (0, 3, 1, 2))
        result = engine.conv(planes, weights, self.stride, self.kernel // 2)
        return engine.xp.permute_dims(result, (0, 2, 3, 1))


def resnet50_convolutions() -> list[Convolution]:
    """Return the 23 distinct convolutions of ResNet-50 v1.5."""
    shapes = [Convolution(224, 3, 64, 7, 2)]
    side, channels = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        shapes += [
            Convolution(side, channels, width, 1),
            Convolution(side, width, width, 3, stride),
            Convolution(side, channels, 4 * width, 1, stride),
        ]
        side, channels = side // stride, 4 * width
        shapes += [
            Convolution(side, width, channels, 1),
            Convolution(side, channels, width, 1),
            Convolution(side, width, width, 3),
        ]
    return list(dict.fromkeys(shapes))


def _attention_extra_bytes() -> int:
    import fusile
    from fusile import nn

    engine = Fusile()
    arrays = generate([floats(1, 8, 8192, 64)] * 3)
    arguments = [engine.asarray(array) for array in arrays]
    before = fusile.stats().live_bytes
    result = engine.finish(engine.compile(lambda q, k, v: nn.attention(q, k, v))(*arguments))
    extra = fusile.stats().peak_bytes - before - arrays[0].nbytes

    queries, keys, values = map(widen, arrays)
    check(np.asarray(result)[:, :, ::511], attention(np, queries[:, :, ::511], keys, values))
    return max(extra, 0)


def _attention_memory(engine: Engine, budget: float) -> Measurement:
    # `peak_bytes` never falls, so earlier cases must not have run in the process.
    return Measurement(in_new_process(_attention_extra_bytes))


SUITE = (
    Section(
        "Matmul around 1024",
        ("numpy", "torch", "fusile"),
        (
            gemm(1023).case("85% of gemm_1024's share"),
            gemm(1024).case("80% of FMA peak"),
            gemm(1025).case("85% of gemm_1024's share"),
        ),
        summary="none",
    ),
    Section(
        "ResNet-50 convolutions",
        ("torch", "fusile"),
        tuple(convolution.case() for convolution in resnet50_convolutions()),
        summary="sum",
        summary_target=1.0,
        remark="One image, channels-last in and out, with constant weights.",
    ),
    Section(
        "Attention memory",
        ("fusile",),
        (Case("attention_8x8192x64", _attention_memory, target="under 50 MB"),),
        unit="bytes",
        summary="none",
        remark="Peak bytes beyond the inputs, the output and the 1 MiB arena that calls share.",
    ),
)
