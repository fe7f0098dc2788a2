"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from fusile.ir import DType
from fusile.locks import fork_safe_import

_V2 = ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
LEVELS = {"x86-64": ("sse2",), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}
AMX = ("amx-tile", "amx-bf16", "amx-int8")
# Beyond a level, only these change our code. Ignoring the rest lets similar machines share a cache.
_EXTRAS = {"x86-64-v3": ("avxvnni",), "x86-64-v4": ("avx512vnni", "avx512vbmi", *AMX)}


class Target(NamedTuple):
    """An architecture and the features that code may use."""

    triple: str
    level: str
    features: frozenset[str]
    # AMD's caches want other prefetches, stores and blocks than Intel's.
    is_amd: bool = False
    # From Zen 5 on.
    is_late_zen: bool = False

    @property
    def is_x86(self) -> bool:
        """Whether this is x86-64."""
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def has_fma(self) -> bool:
        """Whether a multiply and an add can round once."""
        return not self.is_x86 or "fma" in self.features

    @property
    def has_byte_dots(self) -> bool:
        """Whether one instruction adds four products of bytes to a sum, exactly (VNNI)."""
        return "avx512vnni" in self.features or "avxvnni" in self.features

    @property
    def has_amx(self) -> bool:
        """Whether there is a matrix unit, as on Intel's Xeons from Sapphire Rapids on."""
        return self.features.issuperset(AMX)

    @property
    def is_early_zen(self) -> bool:
        """Whether this is AMD's without AVX-512, as the cores up to Zen 3 are."""
        return self.is_amd and self.vector_bytes < 64

    @property
    def splits_long_masks(self) -> bool:
        """Whether LLVM takes a long mask apart where it crosses a branch. Bytes stay whole."""
        return "avx512bw" not in self.features

    def lanes(self, dtype: DType) -> int:
        """How many elements of a dtype fill a register."""
        return self.vector_bytes // dtype.itemsize

    def has_masks(self, dtype: DType) -> bool:
        """Whether loads and stores of this dtype can skip lanes."""
        return "avx512bw" in self.features or ("avx2" in self.features and dtype.itemsize >= 4)

    def stores_under_masks(self, dtype: DType) -> bool:
        """Whether a masked store beats several plain ones. On an early Zen it is microcode."""
        return self.has_masks(dtype) and not self.is_early_zen


def target_named(level: str) -> Target:
    """The Linux target for a level such as ``"x86-64-v3"`` or ``"aarch64"``, whatever the host."""
    if level == "aarch64":
        return Target("aarch64-unknown-linux-gnu", "generic", frozenset(["neon"]))
    return Target("x86_64-unknown-linux-gnu", level, frozenset(LEVELS[level]))


@functools.cache
def host_target() -> Target:
    """This machine, or the lower level that ``FUSILE_TARGET`` names."""
    llvm = fork_safe_import("llvmlite.binding")
    triple, wanted = llvm.get_process_triple(), os.environ.get("FUSILE_TARGET")
    if not triple.startswith("x86_64"):
        if wanted not in (None, "", "native", "aarch64"):
            raise ValueError(f"FUSILE_TARGET={wanted} cannot run on {triple}; unset it")
        return Target(triple, "generic", frozenset())
    # Go by features: a virtual machine's CPU name can contradict them.
    present = {name for name, enabled in llvm.get_host_cpu_features().items() if enabled}
    levels = [level for level, features in LEVELS.items() if present.issuperset(features)]
    is_amd = "sse4a" in present
    # Of AMD's cores, Zen 5 is the first with this instruction.
    tuning = (is_amd, is_amd and "avx512vp2intersect" in present)
    if wanted in (None, "", "native"):
        extras = present.intersection(_EXTRAS.get(levels[-1], ()))
        return Target(triple, levels[-1], frozenset(LEVELS[levels[-1]]) | extras, *tuning)
    if wanted not in levels:
        raise ValueError(
            f"FUSILE_TARGET={wanted} is not a level that this processor runs; "
            f"unset it, or use one of {', '.join(levels)}"
        )
    return Target(triple, wanted, frozenset(LEVELS[wanted]), *tuning)
