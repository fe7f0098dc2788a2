"""The curve-fitting example, against SciPy's fit."""

import numpy as np
import scipy.optimize

from examples import curve_fit


def test_the_fit_and_its_errors_match_scipys():
    t, y = curve_fit.measurements()
    parameters, errors = curve_fit.fit(np.array([1.0, 1.0, 2.5, 0.0]), t, y)
    expected, covariance = scipy.optimize.curve_fit(
        lambda t, *values: curve_fit.curve(values, t),
        t,
        y,
        curve_fit.TRUTH,
        sigma=np.full(len(t), curve_fit.NOISE),
        absolute_sigma=True,
    )
    np.testing.assert_allclose(parameters, expected, rtol=1e-5)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=0.02)


def test_it_prints_every_parameter(capsys):
    curve_fit.main()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [*curve_fit.NAMES]
