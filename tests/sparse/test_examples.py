import bz2
import gzip
import json
import re

import numpy as np
import pytest
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import boxing as bx
from examples.logistic_regression import fit, predict, read_svmlight
from tests.launch import ROOT, mpirun
from tests.sparse.support import cuml_cases, kinds

EXAMPLES = ROOT / "examples"


def test_the_regression_is_within_1e_3_of_scikit_learn_on_breast_cancer(tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    dump_svmlight_file(x, y, str(tmp_path / "cancer.svm"))
    done = mpirun(3, EXAMPLES / "logistic_regression.py", "cancer.svm", "--ddof=0", "--save=fit.json", cwd=tmp_path)
    model, scaler = json.loads((tmp_path / "fit.json").read_text()), StandardScaler().fit(x)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(scaler.transform(x), y)
    coef = peer.coef_ / scaler.scale_
    np.testing.assert_allclose(model["coef"] * scaler.scale_, peer.coef_, rtol=0, atol=1e-3)
    np.testing.assert_allclose(model["coef"], coef, rtol=0, atol=1e-3)
    np.testing.assert_allclose(model["intercept"], peer.intercept_ - coef @ scaler.mean_, rtol=0, atol=1e-3)
    assert f"accuracy {peer.score(scaler.transform(x), y):.4f}" in done.stdout and "\nConverged" in done.stdout


def test_an_elastic_net_of_three_classes_is_scikit_learns_at_one_all_reduce_an_evaluation():
    x, y = make_classification(150, 6, n_informative=3, n_redundant=0, n_classes=3, random_state=0)
    matrix = csr_array(x)
    model, _, plans = fit(matrix, y, bx.Mesh(x=6), c=0.1, l1_ratio=0.5, ddof=0, transport="simulate")
    peer = LogisticRegression(C=0.1, l1_ratio=0.5, solver="saga", tol=1e-9, max_iter=10_000, random_state=0)
    peer.fit(StandardScaler().fit_transform(x), y)
    np.testing.assert_allclose(model["coef"] * x.std(0), peer.coef_, atol=1e-4)
    assert list(map(kinds, plans.values())) == [["all_gather"], ["all_reduce"]]
    np.testing.assert_array_equal(matrix.toarray(), x)


def five_steps_on_standardised_data(x, y, c, l1_ratio, intercept):
    """The coefficients, above the intercepts, after L-BFGS on a dense copy."""
    onehot = np.eye(4)[y]

    def parts(point):
        return point[:4], (point[4:84] - (point[84:] if l1_ratio else 0)).reshape(20, 4)

    def objective(point):
        b, w = parts(point)
        log_p = log_softmax(x @ w + b, axis=1)
        residual = np.exp(log_p) - onehot
        slope = (x.T @ residual + (1 - l1_ratio) * w / c).ravel()
        slopes = [slope + l1_ratio / c, l1_ratio / c - slope] if l1_ratio else [slope]
        loss = (l1_ratio * point[4:].sum() + (1 - l1_ratio) * (w * w).sum() / 2) / c - (onehot * log_p).sum()
        return loss / len(x), np.concatenate([residual.sum(0) * intercept, *slopes]) / len(x)

    bounds = Bounds([-np.inf] * 4 + [0] * 160) if l1_ratio else None
    start = np.zeros(164 if l1_ratio else 84)
    return parts(minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 5}).x)


def test_cumls_generated_case_fits_as_explicitly_standardised_data_does():
    (case,) = cuml_cases()["generated"]
    data, y = make_classification(**case["generator_args"])
    for penalty, c, l1_ratio, dtype in case["penalty_C_l1ratio_dtype"]:
        matrix, x = csr_array(data.astype(dtype)), data.astype(dtype).astype("float64")
        options = {"c": c if penalty else np.inf, "l1_ratio": l1_ratio or float(penalty == "l1")}
        for options["intercept"] in case["fit_intercept"]:
            centre, stddev = x.mean(0) * options["intercept"], x.std(0, ddof=1)
            b, w = five_steps_on_standardised_data((x - centre) / stddev, y, **options)
            model, _, _ = fit(matrix, y, bx.Mesh(x=4), steps=case["max_iter"], transport="simulate", **options)
            np.testing.assert_allclose(model["coef"] * stddev, w.T, atol=1e-5)
            np.testing.assert_allclose(model["intercept"] + model["coef"] @ centre, b, atol=1e-5)
            assert (predict(model, matrix) == y).mean() > 0.4


@pytest.mark.parametrize(
    "text",
    [
        "1 1:0.5 3:2\n-1\n-1 2:0.001\n",
        "\ufeff# title\r\n+1 qid:4 3:2.0\t1:.5 # note\r\n\r\n-1 \r\n-1.0 2:1E-3",
        "1 0:0.5 2:2\r-1\r-1 1:0.001\r",
    ],
)
def test_svmlight_files_read_alike_however_they_are_saved(text, tmp_path):
    (tmp_path / "data").write_bytes(text.encode())
    matrix, labels = read_svmlight(tmp_path / "data")
    assert (matrix.toarray().tolist(), labels.tolist()) == ([[0.5, 0, 2], [0, 0, 0], [0, 0.001, 0]], [1, -1, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"1 1:1\n0 1:0,5", "line 2: feature 1 is '0,5'"),
        (b"1 1:nan", "not a finite number"),
        (b"1 1:1 1:2", "given twice"),
        (b"1 99999999999:1", "an index from 0 to"),
        (b"1,0.5,2", "the label is"),
        ("1 1:1".encode("utf-16"), "UTF-8"),
        (b"2\n1 1:1\n0 1:2", "starts with a bare 2"),
        (b"# nothing", "no features"),
    ],
)
def test_a_bad_svmlight_file_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "data").write_bytes(text)
    with pytest.raises(ValueError, match=message):
        read_svmlight(tmp_path / "data")


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2)])
def test_a_compressed_svmlight_file_reads_as_a_plain_one(suffix, module, tmp_path):
    (path := tmp_path / f"data{suffix}").write_bytes(module.compress(b"1 1:0.5\n0 2:3\n"))
    assert read_svmlight(path)[0].toarray().tolist() == [[0.5, 0], [0, 3]]


def test_the_recommender_learns():
    output = mpirun(2, EXAMPLES / "recommender.py", "--steps=100").stdout
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert first == pytest.approx(np.log(2), abs=0.02) and last < 0.6
    assert "4 collectives" in output
