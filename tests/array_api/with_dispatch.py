"""scikit-learn and SciPy, with array API dispatch, give NumPy's answers on our tensors' device.

Run it with SCIPY_ARRAY_API=1, as `test_libraries.py` does.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import sklearn
from scipy import fft, integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.cluster import hierarchy, vq
from scipy.spatial.transform import RigidTransform, Rotation
from sklearn import linear_model, metrics, model_selection, preprocessing
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import pairwise
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union

import gpu_tensor as gt
from examples import pca_classifier


def samples():
    rng = np.random.default_rng(0)
    labels = np.arange(48) % 3
    X = rng.normal(size=(48, 4)) * [1, 2, 3, 0.5] + labels[:, None]
    y = X @ [1.0, -2.0, 0.5, 3.0] + rng.normal(size=48)
    return {
        "X": X,
        "y": y,
        "noisy": y + rng.normal(size=48),
        "labels": labels,
        "guesses": np.where(rng.random(48) < 0.7, labels, 0),
        "flags": labels % 2,
        "shares": rng.uniform(0.05, 0.95, 48),
        "counts": rng.poisson(3, 48) + 1.0,
    }


def transformed(model, X):
    return model.fit(X).transform(X)


def predicted(model, X, y, method="predict"):
    return getattr(model.fit(X, y), method)(X)


ON_BOTH_DEVICES = {
    "train_test_split": lambda d: model_selection.train_test_split(d.X, d.labels, stratify=d.labels, random_state=0),
    "StandardScaler": lambda d: transformed(preprocessing.StandardScaler(), d.X),
    "PCA": lambda d: transformed(PCA(2, svd_solver="full"), d.X),
    "Ridge": lambda d: predicted(linear_model.Ridge(solver="svd"), d.X, d.y),
    "accuracy_score": lambda d: metrics.accuracy_score(d.labels, d.guesses),
    "r2_score": lambda d: metrics.r2_score(d.y, d.noisy),
    "rbf_kernel": lambda d: pairwise.rbf_kernel(d.X),
    "fft.rfft": lambda d: fft.rfft(d.y),
    "special.softmax": lambda d: special.softmax(d.X, axis=1),
    "stats.zscore": lambda d: stats.zscore(d.X),
    "integrate.trapezoid": lambda d: integrate.trapezoid(d.y, d.noisy),
    "ndimage.gaussian_filter": lambda d: ndimage.gaussian_filter(d.X, 1.0),
}  # fmt: skip
ON_THE_CPU = {
    "Binarizer": lambda d: transformed(preprocessing.Binarizer(), d.X),
    "KernelCenterer": lambda d: transformed(preprocessing.KernelCenterer(), d.X @ d.X.T),
    "LabelEncoder": lambda d: transformed(preprocessing.LabelEncoder(), d.labels * 5),
    "label_binarize": lambda d: preprocessing.label_binarize(d.labels, classes=[0, 1, 2]),
    "MinMaxScaler": lambda d: transformed(preprocessing.MinMaxScaler(clip=True), d.X),
    "Normalizer": lambda d: transformed(preprocessing.Normalizer(), d.X),
    "PolynomialFeatures": lambda d: transformed(preprocessing.PolynomialFeatures(3), d.X),
    "FeatureUnion": lambda d: transformed(make_union(preprocessing.Normalizer(), preprocessing.StandardScaler()), d.X),
    "PCA by covariance": lambda d: transformed(PCA(3, svd_solver="covariance_eigh", whiten=True), d.X),
    "PCA randomized": lambda d: transformed(PCA(2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0), d.X),
    "Nystroem": lambda d: transformed(Nystroem(n_components=8, random_state=0), d.X),
    "LinearDiscriminantAnalysis": lambda d: predicted(LinearDiscriminantAnalysis(), d.X, d.labels, "predict_proba"),
    "GaussianNB": lambda d: predicted(GaussianNB(), d.X, d.labels, "predict_proba"),
    "LogisticRegression": lambda d: predicted(linear_model.LogisticRegression(), d.X, d.labels, "predict_proba"),
    "PoissonRegressor": lambda d: predicted(linear_model.PoissonRegressor(), d.X, d.counts),
    "RidgeCV": lambda d: predicted(linear_model.RidgeCV(), d.X, d.y),
    "RidgeClassifierCV": lambda d: predicted(linear_model.RidgeClassifierCV(), d.X, d.labels),
    "GaussianMixture": lambda d: predicted(GaussianMixture(2, init_params="random", random_state=0), d.X, None, "score_samples"),
    "GridSearchCV": lambda d: predicted(model_selection.GridSearchCV(linear_model.Ridge(solver="svd"), {"alpha": [0.1, 10]}, cv=2), d.X, d.y),
    "cross_val_predict": lambda d: model_selection.cross_val_predict(make_pipeline(preprocessing.StandardScaler(), GaussianNB()), d.X, d.labels, cv=2),
    "confusion_matrix": lambda d: metrics.confusion_matrix(d.labels, d.guesses),
    "f1_score": lambda d: metrics.f1_score(d.labels, d.guesses, average=None),
    "cohen_kappa_score": lambda d: metrics.cohen_kappa_score(d.labels, d.guesses),
    "log_loss": lambda d: metrics.log_loss(d.flags, d.shares),
    "roc_curve": lambda d: metrics.roc_curve(d.flags, d.shares),
    "precision_recall_curve": lambda d: metrics.precision_recall_curve(d.flags, d.shares),
    "median_absolute_error": lambda d: metrics.median_absolute_error(d.y, d.noisy),
    "mean_squared_error": lambda d: metrics.mean_squared_error(d.y, d.noisy, sample_weight=d.shares),
    "mean_poisson_deviance": lambda d: metrics.mean_poisson_deviance(d.counts, d.shares),
    "euclidean_distances": lambda d: pairwise.euclidean_distances(d.X[:9], d.X[9:]),
    "cosine_similarity": lambda d: pairwise.cosine_similarity(d.X),
    "cluster.whiten": lambda d: vq.whiten(d.X),
    "cluster.linkage": lambda d: hierarchy.linkage(d.X, "ward"),
    "fft.fft2": lambda d: fft.ifft2(fft.fft2(d.X, norm="ortho"), s=(50, 3)),
    "fft.dct": lambda d: fft.dct(d.X, axis=0),
    "fft.fftshift": lambda d: fft.fftshift(d.X),
    "integrate.cumulative_simpson": lambda d: integrate.cumulative_simpson(d.y, dx=0.5, initial=0),
    "interpolate.make_interp_spline": lambda d: interpolate.make_interp_spline(d.counts.cumsum(0), d.y)(d.shares * 40 + 9),
    "interpolate.RBFInterpolator": lambda d: interpolate.RBFInterpolator(d.X, d.y)(d.X[:5] / 2),
    "linalg.orthogonal_procrustes": lambda d: linalg.orthogonal_procrustes(d.X[:24], d.X[24:]),
    "linalg.block_diag": lambda d: linalg.block_diag(d.X[:2], d.X[:3]),
    "optimize.rosen_der": lambda d: optimize.rosen_der(d.shares),
    "signal.fftconvolve": lambda d: signal.fftconvolve(d.y, d.shares[:5]),
    "signal.hilbert": lambda d: signal.hilbert(d.y),
    "signal.resample": lambda d: signal.resample(d.y, 31),
    "signal.filtfilt": lambda d: signal.filtfilt(d.shares[:3], d.counts[:1], d.y),
    "signal.savgol_filter": lambda d: signal.savgol_filter(d.y, 7, 2),
    "signal.detrend": lambda d: signal.detrend(d.y),
    "Rotation": lambda d: Rotation.from_quat(d.X).inv().apply(d.X[:, :3]),
    "Rotation.mean": lambda d: Rotation.from_rotvec(d.X[:, :3] / 9).mean().as_matrix(),
    "RigidTransform": lambda d: RigidTransform.from_components(d.X[:, 1:], Rotation.from_quat(d.X)).as_exp_coords(),
    "special.logsumexp": lambda d: special.logsumexp(d.X, axis=0),
    "special.ndtri": lambda d: special.ndtri(d.shares),
    "special.xlogy": lambda d: special.xlogy(d.counts, d.shares),
    "stats.describe": lambda d: stats.describe(d.X)[1:],
    "stats.entropy": lambda d: stats.entropy(d.shares, d.counts),
    "stats.gmean": lambda d: stats.gmean(d.counts),
    "stats.mode": lambda d: stats.mode(d.counts),
    "stats.quantile": lambda d: stats.quantile(d.y, d.shares[:3]),
    "stats.rankdata": lambda d: stats.rankdata(d.counts),
    "stats.pearsonr": lambda d: tuple(stats.pearsonr(d.y, d.noisy)),
    "stats.ttest_ind": lambda d: tuple(stats.ttest_ind(d.y, d.noisy)),
    "stats.mannwhitneyu": lambda d: tuple(stats.mannwhitneyu(d.y, d.noisy)),
    "stats.circmean": lambda d: stats.circmean(d.y),
}  # fmt: skip
CASES = ON_BOTH_DEVICES | ON_THE_CPU


@pytest.fixture
def default_device(place):
    """SciPy puts what it computes with NumPy on the default device."""
    gt.set_default_device(place)
    yield gt.get_default_device()
    gt.set_default_device("cpu")


def assert_agree(found, expected, device):
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_agree(*pair, device)
        return
    if type(expected) is not float:  # as most metrics are
        assert found.device is device
        assert found.dtype.numpy == expected.dtype
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "place"), [(name, "cpu") for name in CASES] + [(x, "cuda") for x in ON_BOTH_DEVICES]
)
def test_they_agree_with_numpy(name, default_device):
    expected = CASES[name](SimpleNamespace(**samples()))
    tensors = SimpleNamespace(**{key: gt.tensor(each) for key, each in samples().items()})
    with sklearn.config_context(array_api_dispatch=True):
        assert_agree(CASES[name](tensors), expected, default_device)


@pytest.mark.parametrize("name", ["train_test_split", "StandardScaler", "rbf_kernel"])
def test_scikit_learn_stays_on_a_device_that_is_not_the_default(name):
    expected = CASES[name](SimpleNamespace(**samples()))
    tensors = SimpleNamespace(**{key: gt.tensor(x, device="cuda") for key, x in samples().items()})
    with sklearn.config_context(array_api_dispatch=True):
        assert_agree(CASES[name](tensors), expected, tensors.X.device)


def test_float32_stays_float32():
    X, labels = gt.tensor(samples()["X"], dtype=gt.float32), gt.tensor(samples()["labels"])
    with sklearn.config_context(array_api_dispatch=True):
        model = make_pipeline(PCA(3, svd_solver="full"), LinearDiscriminantAnalysis())
        assert predicted(model, X, labels, "predict_proba").dtype is gt.float32


def test_without_dispatch_scikit_learn_gives_arrays():
    X, y = samples()["X"], samples()["y"]
    found = predicted(linear_model.RidgeCV(), gt.tensor(X), gt.tensor(y))
    np.testing.assert_array_equal(found, predicted(linear_model.RidgeCV(), X, y), strict=True)


def test_the_example(capsys):
    pca_classifier.main()
    printed = capsys.readouterr().out
    assert "accuracy: 9" in printed
    assert printed.endswith("differ from NumPy's: 0\n")
