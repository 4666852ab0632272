"""The examples of transforms, factorisations and tables, on three ranks, where a gather that warns is an error."""

import re

import h5py
import numpy as np

from tests.launch import ROOT, mpirun

WATCHED = """
import runpy, sys, warnings, boxing as bx
warnings.simplefilter("error", bx.BoxingWarning)
sys.argv.pop(0)
if bx.rank():
    sys.stdout = None
with bx.monitor() as monitor:
    runpy.run_path(sys.argv[0], run_name="__main__")
print("received", sum(plan.bytes_received for plan in monitor.plans))
"""


def numbers_printed(name, *arguments):
    """Those on each line, and then the bytes that all ranks received."""
    lines = mpirun(3, "-c", WATCHED, ROOT / "examples" / name, *arguments).stdout.splitlines()
    *rows, (received,) = ([float(each) for each in re.findall(r"\d[\d.e+-]*", line)] for line in lines)
    return rows, received


def test_taylor_green_vortex_follows_its_series_with_one_transpose_a_transform():
    points, steps, viscosity = 32, 3, 1 / 1600
    rows, received = numbers_printed("taylor_green.py", "--points", points, "--steps", steps)
    time, energy, enstrophy = np.array(rows).T
    # Every mode at the start has |k|^2 = 3, and stretching then adds to the enstrophy in second order.
    np.testing.assert_allclose(energy, np.exp(-6 * viscosity * time) / 8, rtol=1e-7)
    np.testing.assert_allclose(enstrophy, 3 / 8 * (np.exp(-6 * viscosity * time) + 5 / 48 * time**2), rtol=1e-7)
    spectrum_bytes = points**2 * (points // 2 + 1) * 16
    assert received <= 1.01 * (3 + steps * (3 * 9 + 6)) * spectrum_bytes * 2 / 3


def test_randomized_svd_finds_the_leading_values_and_moves_no_tall_matrix(tmp_path):
    a = np.random.default_rng(0).normal(size=(20_003, 60)) * 0.5 ** np.arange(60)
    np.save(tmp_path / "a.npy", a)
    (values, (error,)), received = numbers_printed("randomized_svd.py", tmp_path / "a.npy", "--rank", 5)
    exact = np.linalg.svdvals(a)
    np.testing.assert_allclose(values, exact[:5], rtol=1e-5)
    np.testing.assert_allclose(error, np.linalg.norm(exact[5:]) / np.linalg.norm(exact), rtol=1e-2)
    assert received < a.nbytes / 50


def test_table_is_filtered_sorted_grouped_and_saved(tmp_path):
    rng, rows = np.random.default_rng(0), 400_003
    table = np.column_stack([rng.integers(50_000, size=rows), rng.integers(9, size=rows), rng.integers(-9, 99, rows)])
    table = np.where(rng.random(table.shape) < 0.01, np.nan, table)
    np.save(tmp_path / "sales.npy", table)
    _, received = numbers_printed("table.py", tmp_path / "sales.npy", tmp_path / "report.h5")
    kept = table[~np.isnan(table).any(1) & (table[:, 2] > 0)]
    kept = kept[np.lexsort((kept[:, 1], kept[:, 0]))]
    _, firsts = np.unique(kept[:, 0], return_index=True)
    with h5py.File(tmp_path / "report.h5") as report:
        np.testing.assert_array_equal(report["sales"], kept)
        np.testing.assert_array_equal(report["totals"], np.c_[kept[firsts, :2], np.add.reduceat(kept[:, 2], firsts)])
    # A single gather of the table would be twice its size.
    assert received < 1.7 * table.nbytes
