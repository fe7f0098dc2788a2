"""SciPy and scikit-learn, run on fusile arrays through the Array API, give NumPy's results."""

import numpy as np
import pytest
import sklearn
from scipy import differentiate, fft, integrate, optimize, signal, special, stats
from scipy.cluster import vq
from scipy.optimize import elementwise
from sklearn import decomposition, linear_model, metrics, mixture, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

import fusile as fx

RANDOM = np.random.default_rng(0)
LABELS = np.arange(60) % 3
FEATURES = RANDOM.standard_normal((60, 4)) + 2 * np.eye(4)[LABELS]
TARGET = FEATURES @ [1, -2, 0.5, 3] + RANDOM.standard_normal(60)


def gaussian_mixture(x):
    model = mixture.GaussianMixture(3, reg_covar=1, init_params="random", random_state=0).fit(x)
    return model.means_, model.covariances_, model.predict_proba(x)


# Each takes the features, a real target and class labels.
CALLS = {
    "StandardScaler": lambda x, y, c: preprocessing.StandardScaler().fit_transform(x),
    "MinMaxScaler": lambda x, y, c: preprocessing.MinMaxScaler().fit_transform(x),
    "MaxAbsScaler": lambda x, y, c: preprocessing.MaxAbsScaler().fit_transform(x),
    "Normalizer": lambda x, y, c: preprocessing.Normalizer().fit_transform(x),
    "PolynomialFeatures": lambda x, y, c: preprocessing.PolynomialFeatures().fit_transform(x),
    "LabelEncoder": lambda x, y, c: preprocessing.LabelEncoder().fit_transform(c * 5),
    "PCA": lambda x, y, c: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    "PCA by eigh": lambda x, y, c: decomposition.PCA(2, svd_solver="covariance_eigh").fit_transform(
        x
    ),
    "Ridge": lambda x, y, c: linear_model.Ridge(solver="svd").fit(x, y).predict(x),
    "LogisticRegression": lambda x, y, c: (
        linear_model.LogisticRegression().fit(x, c).predict_proba(x)
    ),
    "LinearDiscriminantAnalysis": lambda x, y, c: (
        LinearDiscriminantAnalysis().fit(x, c).predict_proba(x)
    ),
    "GaussianNB": lambda x, y, c: GaussianNB().fit(x, c).predict_proba(x),
    "GaussianMixture": lambda x, y, c: gaussian_mixture(x),
    "train_test_split": lambda x, y, c: tuple(train_test_split(x, y, random_state=0)),
    "rbf_kernel": lambda x, y, c: metrics.pairwise.rbf_kernel(x[:20], x[20:]),
    "cosine_similarity": lambda x, y, c: metrics.pairwise.cosine_similarity(x[:20]),
    "r2_score": lambda x, y, c: metrics.r2_score(y, x[:, 3]),
    "f1_score": lambda x, y, c: metrics.f1_score(c, x[:, :3].argmax(1), average=None),
    "logsumexp": lambda x, y, c: special.logsumexp(x, axis=1),
    "softmax": lambda x, y, c: special.softmax(x, axis=0),
    "gammaln": lambda x, y, c: special.gammaln(x),
    "zscore": lambda x, y, c: stats.zscore(x),
    "skew": lambda x, y, c: stats.skew(x),
    "entropy": lambda x, y, c: stats.entropy(abs(x)),
    "pearsonr": lambda x, y, c: tuple(stats.pearsonr(x[:, 0], y)),
    "ttest_ind": lambda x, y, c: tuple(stats.ttest_ind(x[:30], x[30:])),
    "fftconvolve": lambda x, y, c: signal.fftconvolve(x, x[:5, :2], mode="same"),
    "hilbert": lambda x, y, c: signal.hilbert(y),
    "rfft": lambda x, y, c: fft.rfft(x, axis=0),
    "dct": lambda x, y, c: fft.dct(y),
    "whiten": lambda x, y, c: vq.whiten(x),
    "rosen": lambda x, y, c: optimize.rosen(x),
    "find_root": lambda x, y, c: (
        elementwise.find_root(lambda t, a: t**3 + t - a, (y - 50, y + 50), args=(y,)).x
    ),
    "derivative": lambda x, y, c: differentiate.derivative(lambda t: t**3, y[:5]).df,
    "tanhsinh": lambda x, y, c: integrate.tanhsinh(lambda t: 1 / (1 + t**2), x[0], y[:4]).integral,
}


@pytest.mark.parametrize("name", CALLS)
def test_same_results_as_on_numpy_arrays(name):
    data = (FEATURES, TARGET, LABELS)
    expected = CALLS[name](*(x.copy() for x in data))
    with sklearn.config_context(array_api_dispatch=True):
        actual = CALLS[name](*map(fx.asarray, data))
    if not isinstance(expected, tuple):
        actual, expected = (actual,), (expected,)
    for ours, theirs in zip(actual, expected, strict=True):
        assert isinstance(ours, float if type(theirs) is float else fx.Array)
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-6, 1e-9, strict=True)
