"""scikit-learn on a split array. SciPy reads its switch on import, so this takes a process of its own."""

from tests.launch import mpirun

SCRIPT = """
import warnings, numpy as np, sklearn, boxing as bx
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

warnings.simplefilter("error", bx.BoxingWarning)
rng = np.random.default_rng(0)
labels = rng.integers(0, 3, 20_003)
whole = rng.normal(size=(20_003, 7)) * np.arange(1, 8) + labels[:, None]
for make, fitted, method in [
    (StandardScaler, ["mean_", "var_"], "transform"),
    (GaussianNB, ["theta_", "var_", "class_prior_"], "predict_proba"),
    (lambda: PCA(3, svd_solver="covariance_eigh"), ["components_", "explained_variance_"], "transform"),
    (lambda: PCA(3, svd_solver="full"), ["components_", "explained_variance_"], "transform"),
    (lambda: Ridge(solver="svd"), ["coef_", "intercept_"], "predict"),
    (LinearDiscriminantAnalysis, ["coef_", "intercept_", "means_"], "predict_proba"),
]:
    theirs = make().fit(whole, labels)
    x, y = bx.asarray(whole), bx.asarray(labels)
    with sklearn.config_context(array_api_dispatch=True), bx.monitor() as monitor:
        ours = make().fit(x, y)
        bx.compute(results := [getattr(ours, method)(x), *[getattr(ours, name) for name in fitted]])
    # LDA joins the classes end to end, which moves each row at most once. A gather would move it twice.
    allowed = whole.nbytes if make is LinearDiscriminantAnalysis else whole.nbytes / 20
    assert sum(plan.bytes_received for plan in monitor.plans) < allowed, monitor
    for got, expected in zip(results, [getattr(theirs, method)(whole), *[getattr(theirs, name) for name in fitted]]):
        np.testing.assert_allclose(got.numpy(), expected, rtol=1e-8, atol=1e-10)
"""


def test_estimators_fit_with_no_gather():
    mpirun(3, "-c", SCRIPT, env={"SCIPY_ARRAY_API": 1})
