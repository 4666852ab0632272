from itertools import product

import numpy as np
from scipy.sparse import csr_array

from examples.logistic_regression import fit, predict
from tests.sparse.support import cuml_cases, line


def test_the_cases_on_which_cuml_hung_reach_their_optimum(transport):
    for case in cuml_cases()["cases"]:
        given = case["upstream"]
        for dtype, expected in product(np.atleast_1d(given["dtype"]), case["derived"]["fits"]):
            matrix = csr_array(np.array(given["X"], dtype))
            options = {"standardize": expected["standardization"], "intercept": expected["fit_intercept"]}
            model, _, _ = fit(matrix, np.array(given["y"]), line(transport), transport=transport, **options)
            for known in expected, given.get("expected", expected):
                np.testing.assert_allclose(model["coef"][0], known["coef"], atol=1e-5)
                np.testing.assert_allclose(model["intercept"], known["intercept"], atol=1e-5)
                assert predict(model, matrix).tolist() == known["predict"]
