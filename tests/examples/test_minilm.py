"""The two examples that use MiniLM. It is downloaded once."""

import re

import pytest

from examples import fine_tune_onnx, semantic_search

TEXT = """The cat slept on the warm windowsill.

Quarterly revenue rose
by twelve percent.


Boil the pasta for nine minutes.
"""


@pytest.fixture(scope="module")
def minilm():
    try:
        return semantic_search.load_minilm()
    except SystemExit as error:
        pytest.skip(f"offline: {error}")


def test_passages_know_their_lines():
    assert [line for line, _ in semantic_search.split_into_passages(TEXT)] == [1, 3, 7]


def test_search_finds_a_passage_that_shares_no_word(minilm, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text(TEXT)
    semantic_search.main([str(tmp_path / "notes.txt"), "company earnings", "--top", "1"])
    assert capsys.readouterr().out.endswith("line 3: Quarterly revenue rose by twelve percent.\n")


def test_fine_tuning_carries_over_to_new_sentences(minilm, capsys):
    fine_tune_onnx.main(["--steps", "10"])
    before, after = map(int, re.findall(r"(\d+) of 12", capsys.readouterr().out))
    assert before <= 6
    assert after >= 10
