"""bx.load and bx.save, against files that NumPy, h5py and zarr write and read."""

import errno
import itertools
import os
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr

import boxing as bx
from boxing.frontend.storage import drafts, zarr_store
from boxing.frontend.storage.transfer import FORMATS
from tests.frontend.support import N, assert_same, data, simulated
from tests.shared_job import on_ranks

GRID = bx.Mesh(x=2, y=3)
TARGETS = [("u.npy", None), ("u.h5", "fields/u"), ("u.zarr", None), ("u.zarr", "fields/u")]
X = data(3 * N, N)


def read(path, name):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".zarr":
        return np.asarray((zarr.open_array(path) if name is None else zarr.open_group(path, mode="r")[name])[...])
    with h5py.File(path) as file:
        return file[name][...]


def test_files_as_users_have_them(tmp_path):
    expected = {}
    for version, order, dtype in itertools.product([(1, 0), (2, 0), (3, 0)], "CF", ["<f4", ">i2"]):
        with open(path := tmp_path / f"{version[0]}{order}{dtype[1:]}.npy", "wb") as file:
            np.lib.format.write_array(file, (9 * X).astype(dtype, order=order), version)
        expected[path, None] = (9 * X).astype(dtype[1:])
    with h5py.File(path := tmp_path / "many.HDF5", "w", userblock_size=512) as file:
        file.create_dataset("a/packed", data=X.astype(">f8"), chunks=(50, 7), compression="gzip", shuffle=True)
        file.create_dataset("unwritten", X.shape, "int8", chunks=True, fillvalue=3)
        file["flags"], file["scalar"], file["empty"], file["link"] = X > 0, 2j, X[:0], h5py.SoftLink("/a/packed")
    for name, array in {"/a/packed": X, "link": X, "flags": X > 0, "scalar": 2j, "empty": X[:0]}.items():
        expected[path, name] = array
    expected[path, "unwritten"] = np.full(X.shape, 3, "int8")
    zarr.create_array(tmp_path / "2.zarr", data=X.astype(">f8"), chunks=(50, 7), zarr_format=2, order="F")
    zarr.create_array(tmp_path / "3.zarr", name="a/only", data=X, chunks=(50, 40), shards=(200, 80))
    expected |= {(tmp_path / "2.zarr", None): X, (f"{tmp_path}/3.zarr/", None): X, (tmp_path / "3.zarr", "a/only"): X}
    with simulated(GRID):
        for (path, name), array in expected.items():
            assert_same(bx.load(path, name), array)
        layout = GRID.layout(bx.S(1), bx.S(0, [300, 0, 93]))
        assert bx.load(tmp_path / "2.zarr", layout=layout).layout == layout


@pytest.mark.parametrize(("file", "name"), TARGETS)
def test_others_read_what_is_saved_from_any_layout(tmp_path, file, name):
    layouts = [
        GRID.spec(("y", "x")),
        GRID.spec("y", "x"),
        GRID.layout(bx.B, bx.S(0, [300, 0, 93])),
        GRID.layout(bx.P(), bx.S(1)),
    ]
    with simulated(GRID):
        cases = [(bx.asarray(X, layout), X) for layout in layouts]
        cases += [(bx.asarray(X)[::-1].T > 0, X[::-1].T > 0), (bx.asarray(X[:2, :3], layouts[0]) * 1j, X[:2, :3] * 1j)]
        cases += [(bx.asarray(X[:0], layouts[1]), X[:0]), (bx.asarray(X).max(), X.max()), ([1, 2], np.array([1, 2]))]
        for array, expected in cases:
            bx.save(tmp_path / file, array, name)
            assert_same(read(tmp_path / file, name), expected)
            assert_same(bx.load(tmp_path / file, name), expected)
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(("file", "name"), TARGETS[:3])
def test_writers_share_no_page_or_chunk_and_little_data_moves(tmp_path, monkeypatch, file, name):
    kind, boxes = FORMATS[Path(file).suffix], []
    write = kind.write
    monkeypatch.setattr(kind, "write", lambda draft, box, shard: (boxes.append((draft, box)), write(draft, box, shard)))
    monkeypatch.setattr(zarr_store, "CHUNK_BYTES", 2**18)
    with simulated(), bx.monitor() as monitor:
        bx.save(tmp_path / file, bx.asarray(x := data(10_007, 37)), name)
    assert_same(read(tmp_path / file, name), x)
    assert len(boxes) == 3 and sum(plan.bytes_received for plan in monitor.plans) <= 2 * drafts.PAGE
    for draft, ((start, _), *_) in boxes[1:]:
        if kind is zarr_store.Zarr:
            assert start % zarr.open_array(tmp_path / file).chunks[0] == 0
        else:
            assert (draft.offset + 8 * start) % drafts.PAGE == 0


def test_other_datasets_stay_and_a_replaced_ones_room_is_used_again(tmp_path):
    with h5py.File(tmp_path / "theirs.h5", "w", userblock_size=512) as file:
        file["other"] = X[:9]
    group = zarr.create_group(tmp_path / "theirs.zarr", zarr_format=2)
    group["other"] = X[:9]
    zarr.consolidate_metadata(tmp_path / "theirs.zarr")
    with simulated():
        for path in tmp_path / "theirs.h5", tmp_path / "theirs.zarr":
            bx.save(path, X, "new/u")
            assert_same([read(path, "other"), read(path, "new/u")], [X[:9], X])
        for step in range(8):
            bx.save(tmp_path / "ours.h5", X + step, "u")
    assert (tmp_path / "ours.h5").stat().st_size < 4 * X.nbytes


def unreadable_files(folder):
    """Each with its dataset, the built-in type of its error, and words of that."""
    np.save(folder / "objects.npy", np.array([None]))
    np.save(folder / "records.npy", np.zeros(3, "i4,f8"))
    np.save(folder / "cut.npy", X)
    (folder / "text.npy").write_text("1,2\n")
    for path in "cut.h5", "two.h5":
        with h5py.File(folder / path, "w") as file:
            file["g/x"], file["words"] = X, ["a"]
    for path in "cut.npy", "cut.h5":
        os.truncate(folder / path, X.nbytes // 2)
    zarr.create_array(folder / "cut.zarr", data=X, chunks=(9, N))
    os.truncate(folder / "cut.zarr/c/43/0", 100)
    return [
        ("objects.npy", None, TypeError, "Python objects"),
        ("records.npy", None, TypeError, "each field"),
        ("cut.npy", None, OSError, "truncated"),
        ("cut.npy", "x", ValueError, "no name"),
        ("text.npy", None, OSError, "no whole .npy file"),
        ("cut.h5", "g/x", OSError, "truncated"),
        ("two.h5", "words", TypeError, "only numbers"),
        ("two.h5", "g", KeyError, 'no array named "g". Pass one of "g/x", "words"'),
        ("two.h5", None, KeyError, "has 2 arrays"),
        ("cut.zarr", None, OSError, "can't read .*cut.zarr on rank"),
        ("cut.zarr", "x", ValueError, "one array"),
        *((f"absent{ending}", None, FileNotFoundError, "No such file") for ending in FORMATS),
        ("u.csv", None, ValueError, "ends in"),
    ]


def check_errors_on_every_rank(folder, cases):
    for file, name, builtin, words in cases:
        with pytest.raises(builtin, match=words) as caught:
            bx.load(folder / file, name)
        assert isinstance(caught.value, bx.BoxingError) and "test_storage.py" in str(caught.value)


def test_unreadable_files_raise_on_every_rank(tmp_path):
    on_ranks(3, check_errors_on_every_rank, tmp_path, unreadable_files(tmp_path))


def test_a_save_replaces_only_an_array(tmp_path):
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "folder.zarr/notes.txt").write_text("mine")
    refused = [("u.h5", None), ("folder.zarr", None), ("u.zarr", None), ("absent/u.npy", None), ("u.zarr", "../v")]
    with simulated():
        for file in "u.h5", "u.zarr":
            bx.save(tmp_path / file, X, "g/x")
            refused += [(file, "g"), (file, "g/x/y")]
        for file, name in refused:
            with pytest.raises(bx.BoxingError):
                bx.save(tmp_path / file, -X, name)
        with pytest.raises(bx.BoxingError, match="float32"):
            bx.save(tmp_path / "u.npy", X.astype(ml_dtypes.bfloat16))
    assert_same([read(tmp_path / file, "g/x") for file in ("u.h5", "u.zarr")], [X, X])
    assert (tmp_path / "folder.zarr/notes.txt").exists() and not list(tmp_path.rglob(".*"))


def full_disk(*args):
    raise OSError(errno.ENOSPC, "")


def check_saves(folder):
    for number, (file, name) in enumerate(TARGETS):
        path = folder / f"{number}{file}"
        bx.save(path, bx.asarray(X) + 1, name)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="on rank 1: No space left"):
            if bx.rank() == 1:
                patch.setattr(FORMATS[path.suffix], "write", full_disk)
            bx.save(path, bx.asarray(X), name)
        assert not list(folder.rglob(".*"))
        assert_same(bx.load(path, name), X + 1)


@pytest.mark.parametrize("ranks", [3, 6])
def test_a_save_that_fails_on_one_rank_leaves_the_earlier_data(tmp_path, ranks):
    on_ranks(ranks, check_saves, tmp_path)
    with h5py.File(tmp_path / "1u.h5") as file:
        assert list(file) == ["fields"]
