"""Pausing the cycle collector never leaves it off."""

import gc
import os
import threading

import pytest

from fusile.runtime.collector import no_collections
from tests.processes import run


def fork_during_a_pause():
    paused, forked = threading.Event(), threading.Event()

    @no_collections()
    def pause():
        paused.set()
        forked.wait()

    threading.Thread(target=pause).start()
    paused.wait()
    if not (child := os.fork()):
        os._exit(gc.isenabled())
    forked.set()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_the_pause_of_another_thread_collects():
    assert run(__name__, "fork_during_a_pause()", PYTHONWARNINGS="ignore") == "1\n"


def test_a_pause_that_ends_while_another_begins_leaves_the_collector_on(monkeypatch):
    first, is_enabled = no_collections(), gc.isenabled

    def look_and_be_overtaken():
        seen = is_enabled()
        first.__exit__(None, None, None)
        return seen

    try:
        first.__enter__()
        with monkeypatch.context() as patch:
            patch.setattr(gc, "isenabled", look_and_be_overtaken)
            with no_collections():
                pass
        assert gc.isenabled()
    finally:
        gc.enable()


def test_a_collector_that_the_user_turned_off_stays_off():
    gc.disable()
    try:
        with no_collections():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
