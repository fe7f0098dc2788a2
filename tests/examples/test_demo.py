"""The demo, which itself compares its results with NumPy's."""

from examples import demo


def test_it_prints_the_times_and_a_plan_without_fallbacks(capsys):
    demo.main()
    printed = capsys.readouterr().out
    assert "the results agree" in printed and ", 0 fallbacks" in printed
