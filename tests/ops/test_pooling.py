"""Pooling against loops over the window."""

import itertools

import numpy as np
import pytest

from fusile import nn


def plain_pool(x, kernel, stride, padding, dilation, ceil_mode, include_pad, fold):
    """Along the last axis."""
    n, span, columns = x.shape[-1], (kernel - 1) * dilation + 1, []
    for start in itertools.count(-padding, stride):
        over = start + span - n - padding
        if over > 0 and not (ceil_mode and over < stride and start < n):
            return np.stack(columns, -1)
        places = range(start, min(start + span, n + padding), dilation)
        inside = [i for i in places if 0 <= i < n]
        count = len(places if include_pad else inside)
        columns.append(x[..., inside].max(-1) if fold == "max" else x[..., inside].sum(-1) / count)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("options", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 3, 1, 1), (3, 2, 1, 2)])
def test_pooling(options, ceil_mode):
    x = np.random.default_rng(0).normal(size=(2, 3, 7, 8)) - 3

    def expected(*rest):
        rows = plain_pool(x, *options, ceil_mode, *rest)
        return plain_pool(rows.swapaxes(2, 3), *options, ceil_mode, *rest).swapaxes(2, 3)

    np.testing.assert_array_equal(nn.max_pool(x, *options, ceil_mode), expected(False, "max"))
    for include_pad in (False, True):
        actual = nn.avg_pool(x, *options, ceil_mode, include_pad)
        np.testing.assert_allclose(actual, expected(include_pad, "mean"))


def test_an_overhang_never_counts_and_padding_never_wins():
    assert np.asarray(nn.avg_pool([[[2, 4, 6]]], 2, ceil_mode=True)).tolist() == [[[3, 6]]]
    pooled = nn.max_pool(np.int8([[[-5, -7]]]), 2, padding=1)
    assert np.asarray(pooled).tolist() == [[[-5, -7]]]
