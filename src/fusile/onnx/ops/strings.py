"""Text. Apart from joining, these need the strings themselves, so they run outside kernels."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

import numpy as np

from fusile.ir import Literal, dtypes
from fusile.lazy.array import Array
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.ops.common import choose
from fusile.onnx.table import lowers


@lowers("StringConcat")
def concatenate(x: Array, y: Array) -> Array:
    return x + y


@lowers("RegexFullMatch")
def full_match(x: np.ndarray, *, pattern: str = "") -> Literal:
    if "[[:" in pattern:
        raise UnsupportedError("fusile's patterns have no POSIX classes such as [[:alpha:]]")
    try:
        expression = re.compile(pattern, re.ASCII)
    except re.error as error:
        raise UnsupportedError(f"fusile cannot read the pattern {pattern!r}: {error}") from None
    matches = [expression.fullmatch(text) is not None for text in x.flat]
    return Literal(np.array(matches, bool).reshape(x.shape))


@lowers("StringSplit")
def split(x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Literal, Literal]:
    rows = [text.split(delimiter or None, maxsplit) for text in x.flat]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    width = int(counts.max(initial=0))
    parts = np.array([row + [""] * (width - len(row)) for row in rows], dtypes.string)
    return Literal(parts.reshape(*x.shape, width)), Literal(counts)


@lowers("StringNormalizer")
def normalize(
    x: np.ndarray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: list[str] | None = None,
) -> Literal:
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    change = choose(changes, case_change_action, "case_change_action")
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(key, stopwords or ()))
    kept = [change(text) for text in x.flat if key(text) not in dropped]
    return Literal(np.array(kept or [""], dtypes.string).reshape(*x.shape[:-1], -1))


@lowers("TfIdfVectorizer")
def count_grams(
    x: np.ndarray,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Literal:
    pool = pool_strings or pool_int64s or []
    bounds = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
    grams = [tuple(pool[i : i + n]) for n, (start, end) in bounds for i in range(start, end, n)]
    columns = dict(zip(grams, ngram_indexes))
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    for number, row in enumerate(rows):
        for length in range(min_gram_length, max_gram_length + 1):
            for gap in range(1, max_skip_count + 2 if length > 1 else 2):
                for gram in zip(*(row[i * gap :] for i in range(length))):
                    if gram in columns:
                        counts[number, columns[gram]] += 1
    factors = np.array(weights or 1, np.float32)
    results = {"TF": counts, "IDF": (counts > 0) * factors, "TFIDF": counts * factors}
    return Literal(choose(results, mode, "mode").reshape(*x.shape[:-1], counts.shape[1]))
