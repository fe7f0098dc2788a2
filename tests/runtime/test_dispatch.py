"""The dispatch table and the choice of backend. `test_extend.py` covers narrowed rules."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile as fx
from fusile import extend
from fusile.ir import Node, input_node
from fusile.ir import primitives as p
from fusile.runtime.backend import current_backend
from fusile.runtime.dispatch import find_rule


def test_a_rule_for_the_primitive_comes_before_one_for_any():
    def register(label, *primitive, **narrowing):
        extend.rule("test_dispatch", *primitive, **narrowing)(lambda: label)

    def chosen(primitive, shape, dtype):
        node = Node(primitive, [input_node(fx.Spec(shape, dtype))], {})
        return find_rule("test_dispatch", node).function()

    register("exp of triples", p.exp, sizes=[3])
    register("any float32", dtypes=[np.float32])
    register("any")
    assert chosen(p.exp, ("n", 3), "float32") == "exp of triples"
    assert chosen(p.exp, (3, "n"), "float32") == chosen(p.log, (3,), "float32") == "any float32"
    assert chosen(p.exp, (), "float64") == "any"


def test_use_backend_nests_and_belongs_to_its_thread():
    default = current_backend()
    with fx.use_backend("text") as text, ThreadPoolExecutor(1) as pool:
        with pytest.raises(ZeroDivisionError), fx.use_backend("numpy"):
            assert current_backend().name == "numpy"
            raise ZeroDivisionError
        assert current_backend() is text
        assert pool.submit(current_backend).result() is default
    assert current_backend() is default


def test_an_unknown_backend_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"no backend 'gpu'.*'cpu'"), fx.use_backend("gpu"):
        pass
