"""Compiling on several threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import emitting
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.one_row import combination_module, dots_module
from fusile.backends.cpu.transposes import transpose_module
from tests.processes import run


def texts():
    target = host_target()
    modules = [dots_module(target, dtype) for dtype in (fx.float32, fx.float64)]
    modules += [combination_module(target, dtype, dtype) for dtype in (fx.float32, fx.float64)]
    return [*map(str, modules), *(str(transpose_module(target, width)) for width in (1, 2, 8))]


def test_jobs_from_several_callers_give_the_code_of_a_lone_compile():
    expected = [emitting.object_code(text, host_target()) for text in texts()]

    def compile_all(threads):
        jobs = [emitting.Job(text, host_target(), threads) for text in texts() * 2]
        return [job.result() for job in reversed(jobs)][::-1]

    with ThreadPoolExecutor(3) as callers:
        for images in callers.map(compile_all, (1, 2, 8)):
            assert images == expected * 2


def test_a_job_that_was_interrupted_is_done_again(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    job = emitting.Job(texts()[0], host_target(), threads=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(emitting.ctypes, "byref", interrupt)
        job.result()
    assert job.result() == emitting.object_code(texts()[0], host_target())


def fork_while_compiling():
    expected = [emitting.object_code(text, host_target()) for text in texts()]
    jobs = [emitting.Job(text, host_target(), threads=3) for text in texts()]
    child = os.fork()
    is_right = [job.result() for job in jobs] == expected
    is_right &= fx.jit(lambda x: x * 3 + child)(np.ones(2)).tolist() == [3 + child] * 2
    if not child:
        os._exit(not is_right)
    print(is_right, os.waitpid(child, 0)[1])


def test_both_sides_of_a_fork_finish_the_jobs(tmp_path):
    environment = {"FUSILE_CACHE_DIR": tmp_path, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert run(__name__, "fork_while_compiling()", **environment) == "True 0\n"
