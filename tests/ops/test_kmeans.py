import numpy as np
import pytest
from sklearn.cluster import KMeans

from examples.kmeans import compile_iteration, kmeans
from tests.launch import ROOT, mpirun

SCRIPT = ROOT / "examples" / "kmeans.py"


@pytest.fixture
def points():
    rng = np.random.default_rng(0)
    return rng.normal(size=(4, 3))[rng.integers(4, size=301)] * 5 + rng.normal(size=(301, 3))


def sklearn_centres(points, start):
    return KMeans(len(start), init=start, n_init=1, tol=0).fit(points).cluster_centers_


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_iteration_is_one_all_reduce_of_sums_counts_and_inertia(dtype):
    (collective,) = compile_iteration(np.zeros((100_000, 3), dtype), clusters=4, ranks=6).collectives
    assert collective.kind == "all_reduce"
    assert collective.bytes_received <= 2 * (4 * 3 + 4 + 1) * 8 * (6 - 1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8"])
def test_points_of_any_dtype_cluster_as_their_float64_values_do(points, dtype):
    stored = (4 * (points - points.min())).astype(dtype)
    centres, _ = kmeans(stored, stored[:4], tolerance=0)
    np.testing.assert_allclose(centres, sklearn_centres(stored.astype(float), stored[:4].astype(float)))


def test_points_far_from_the_origin_cluster_as_near_ones_do(points):
    centres, _ = kmeans(points + 1e9, points[:4] + 1e9, tolerance=0)
    np.testing.assert_allclose(centres - 1e9, sklearn_centres(points, points[:4]), atol=1e-5)


def test_three_ranks_on_a_big_endian_fortran_file_agree_with_sklearn(points, tmp_path):
    np.save(tmp_path / "points.npy", np.asfortranarray(points, ">f8"))
    mpirun(3, SCRIPT, tmp_path / "points.npy", "--clusters", 4, "--save", tmp_path / "centres.npy")
    start = points[np.random.default_rng(0).choice(len(points), 4, replace=False)]
    np.testing.assert_allclose(np.load(tmp_path / "centres.npy"), sklearn_centres(points, start))


def test_file_that_is_not_npy_is_named(tmp_path):
    (tmp_path / "points.csv").write_text("1,2\n3,4\n")
    done = mpirun(1, SCRIPT, tmp_path / "points.csv", check=False)
    assert done.returncode != 0
    assert "points.csv as a .npy file" in done.stderr
