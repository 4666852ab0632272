import numpy as np
import pytest

from tests.launch import ROOT, mpirun

PCA = ROOT / "examples" / "pca.py"
DATA = np.random.default_rng(0).standard_normal((50, 4)) * [9, 3, 1, 0.1] + 1e6


@pytest.mark.parametrize(
    ("ranks", "data"),
    [(3, np.asfortranarray(DATA).astype(">f8")), (3, DATA[:2].astype("int32")), (1, DATA.astype("float32"))],
    ids=["big-endian Fortran", "fewer rows than ranks", "one rank"],
)
def test_leading_variance_is_numpys(tmp_path, ranks, data):
    np.save(tmp_path / "data.npy", data)
    printed = mpirun(ranks, PCA, tmp_path / "data.npy", "--check").stdout
    leading = np.linalg.eigvalsh(np.cov(data.astype("float64").T))[-1]
    assert f"component 1: variance {leading:.6g}" in printed


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("1,2\n3,4\n"), "written by np.save"),
        (lambda path: np.save(path, np.ones(5)), "Give a 2-D array"),
        (lambda path: np.save(path, np.array([[1, 2], [3, np.nan], [5, 6]])), "columns [1]"),
    ],
)
def test_unusable_file_ends_the_job_with_one_message(tmp_path, write, message):
    write(tmp_path / "data.npy")
    job = mpirun(2, PCA, tmp_path / "data.npy", check=False)
    assert job.returncode != 0
    assert job.stderr.count(message) == 1
    assert "Traceback" not in job.stderr
