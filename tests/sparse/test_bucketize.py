import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from boxing.errors import ArgumentError, DTypeError, MissingExtraError, ShapeError
from boxing.sparse import block_bucketize_sparse_features as bucketize

INTEGER_ARRAYS = {
    "lengths",
    "indices",
    "block_sizes",
    "batch_size_per_feature",
    "block_bucketize_pos",
    "total_num_blocks",
}
VALID = {
    "lengths": [2, 0, 1, 1],
    "indices": np.array([1, 7, 2, 6], np.int32),
    "bucketize_pos": True,
    "sequence": True,
    "block_sizes": [5, 4],
    "my_size": 2,
}


@pytest.fixture(scope="module")
def upstream():
    if "BOXING_CASES" not in os.environ:
        pytest.skip("BOXING_CASES does not name the folder of FBGEMM's cases")
    return json.loads(Path(os.environ["BOXING_CASES"], "fbgemm_bucketize.json").read_text())


def arguments_of(case, dtype):
    given = case["inputs"]
    arguments = {name: np.array(v, dtype) if name in INTEGER_ARRAYS else v for name, v in given.items()}
    if "weights" in given:
        arguments["weights"] = np.array(given["weights"], case["weights_dtype"])
    return arguments


def route(u, size, block, blocks, edges):
    """One unsigned id's bucket and local id, in Python's unbounded integers."""
    if edges is None:
        each = blocks // size
        return divmod(u, block * each) if u < block * blocks else (u % blocks // each, u // blocks)
    if block and u >= edges[-1]:
        return u % size, u // size
    point = u if block else u % blocks * edges[-1] // blocks
    (bucket,) = (p for p in range(size) if edges[p] <= point < edges[p + 1])
    return bucket, u - edges[bucket] if block else u // blocks


def reference(lengths, indices, block_sizes, my_size, weights, batch_size_per_feature, **options):
    modulus = 2 ** (8 * indices.itemsize)
    features = len(block_sizes)
    edges = options.get("block_bucketize_pos", [None] * features)
    blocks = options.get("total_num_blocks", [my_size] * features)
    keep = options.get("keep_orig_idx_per_feature", [options["keep_orig_idx"]] * features)
    rows = []
    for bag, t in enumerate(np.repeat(range(features), batch_size_per_feature)):
        for position in range(lengths[bag]):
            u = int(indices[len(rows)]) % modulus
            bucket, local = route(u, my_size, block_sizes[t], blocks[t], edges[t])
            signed = ((u if keep[t] else local) + modulus // 2) % modulus - modulus // 2
            rows.append((bucket * len(lengths) + bag, len(rows), signed, position))
    keys, order, local_ids, positions = np.array(sorted(rows), np.int64).reshape(-1, 4).T
    return (
        np.bincount(keys, minlength=my_size * len(lengths)).astype(lengths.dtype),
        local_ids.astype(indices.dtype),
        weights[order],
        positions.astype(indices.dtype),
        np.argsort(order).astype(indices.dtype),
    )


def random_arguments(rng, dtype, size):
    features = int(rng.integers(1, 4))
    batches = rng.integers(0, 4, features)
    lengths = rng.integers(0, rng.choice([3, 30, 900], p=[0.45, 0.45, 0.1]), batches.sum()).astype(dtype)
    limits = np.iinfo(dtype)
    scale = int(rng.choice([4, 100, min(2**49 // size, limits.max // 16 // size**2), limits.max // 16 // size**2]))
    blocks = (rng.integers(1, scale + 1, features) * (rng.random(features) < 0.75)).tolist()
    arguments = {"keep_orig_idx": rng.random() < 0.2}
    edges = np.outer(blocks, range(3 * size + 1))
    if uneven := rng.random() < 0.5:
        widths = rng.integers(0, scale, (features, size + 1)) * (rng.random((features, size + 1)) < 0.7)
        widths[:, 0] = 0
        widths[:, -1] += np.equal(blocks, 0)
        edges = widths.cumsum(axis=1)
        arguments["block_bucketize_pos"] = edges.tolist()
    if rng.random() < 0.5:
        counts = rng.integers(1, 3 * size, features) if uneven else rng.integers(1, 4, features) * size
        arguments["total_num_blocks"] = counts.tolist()
    if rng.random() < 0.3:
        arguments["keep_orig_idx_per_feature"] = rng.random(features) < 0.5
    n = lengths.sum()
    near_an_edge = rng.choice(edges.ravel(), n) + rng.integers(-1, 2, n)
    kinds = [near_an_edge, rng.integers(0, scale * size, n), rng.integers(limits.min, limits.max, n)]
    return arguments | {
        "lengths": lengths,
        "indices": np.choose(rng.integers(0, 3, n), kinds).astype(dtype),
        "block_sizes": blocks,
        "my_size": size,
        "weights": rng.random(n, np.float32),
        "batch_size_per_feature": batches,
    }


def test_every_upstream_case_gives_fbgemms_outputs(upstream):
    assert upstream["cases"]
    for case in upstream["cases"]:
        for dtype in case["index_dtypes"]:
            result = bucketize(**arguments_of(case, dtype))
            for name, expected in case["expected"].items():
                output = getattr(result, name)
                assert output.tolist() == expected, (case["name"], dtype, name)
                assert output.dtype == (case["weights_dtype"] if name == "new_weights" else dtype)


def test_upstreams_error_cases_are_refused_in_its_words(upstream):
    for case in upstream["error_cases"]:
        with pytest.raises(ArgumentError, match=case["error_contains"]):
            bucketize(**arguments_of(case, case["index_dtypes"][0]))


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [("int32", [1, 2, 3, 16, 67]), ("int64", [1, 2, 3, 7, 16, 256]), ("int64", [257, 300])],
)
def test_random_batches_match_a_plain_python_reference(dtype, sizes):
    rng = np.random.default_rng(7)
    for _ in range(40 * len(sizes)):
        arguments = random_arguments(rng, dtype, int(rng.choice(sizes)))
        result = bucketize(bucketize_pos=True, sequence=True, **arguments)
        for output, expected in zip(result, reference(**arguments), strict=True):
            np.testing.assert_array_equal(output, expected, strict=True, err_msg=str(arguments))


def test_outputs_that_were_not_asked_for_are_none():
    lengths, indices, *rest = bucketize([3], [100, 4, -8], False, False, [5], 3)
    assert lengths.tolist() == [1, 1, 1]
    assert indices.tolist() == [4, 33, (2**64 - 8) // 3]
    assert rest == [None, None, None]


@pytest.mark.parametrize(("lengths", "block_sizes"), [([], []), ([], [4]), ([0, 0], [4])])
def test_an_empty_batch_gives_empty_buckets(lengths, block_sizes):
    result = bucketize(lengths, [], True, True, block_sizes, 3, block_bucketize_pos=[])
    assert result.new_lengths.tolist() == 3 * lengths
    assert result.new_indices.shape == result.new_pos.shape == result.unbucketize_permute.shape == (0,)


def test_strided_and_byte_swapped_ids_are_read_by_value_and_left_writable():
    for ids in np.array([6, 0, 2, 0, 7, 0, 1], np.int32)[::-2], np.array([1, 7, 2, 6], ">i4"):
        assert bucketize(**VALID | {"indices": ids}).new_indices.tolist() == [1, 2, 2, 2]
    assert all(output.flags.writeable for output in bucketize(**VALID) if output is not None)
    assert VALID["indices"].flags.writeable


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"lengths": [2, 0, 1, 2]}, ShapeError, "sums to 5, but there are 4"),
        ({"lengths": [2, 0, 1, 0]}, ShapeError, "sums to 3"),
        ({"lengths": [2**63 - 1, 2**63 - 1, 3, 3]}, ShapeError, f"sums to {2**64 + 4}"),
        ({"lengths": [5, -1, 0, 0]}, ArgumentError, r"lengths\[1\] is -1"),
        ({"lengths": [2, 1, 1]}, ShapeError, "3 bags .* 2 features"),
        ({"lengths": [[2, 0], [1, 1]]}, ShapeError, "flat"),
        ({"lengths": [2.0, 0, 1, 1]}, DTypeError, "lengths is float64"),
        ({"indices": np.ones(4, np.int16)}, DTypeError, "int32 or int64"),
        ({"indices": [[1, 7], [], [2], [6]]}, ShapeError, "ragged"),
        ({"block_sizes": []}, ShapeError, "0 features"),
        ({"block_sizes": 5}, ShapeError, "one value per feature"),
        ({"block_sizes": [5, -4]}, ArgumentError, r"block_sizes\[1\] is -4"),
        ({"block_sizes": [5, 0.5]}, DTypeError, "integers"),
        ({"block_sizes": [5, 2**70]}, DTypeError, "fit int64"),
        ({"block_sizes": [5, 2**30]}, ArgumentError, "feature 1.* overflows int32"),
        ({"block_sizes": [2**62, 1], "indices": [1, 2, 3, 4]}, ArgumentError, "overflows int64"),
        ({"my_size": 0}, ArgumentError, "my_size is 0"),
        ({"my_size": 2**40}, ArgumentError, "from 1 to"),
        ({"my_size": 2.0}, DTypeError, "integer"),
        ({"weights": [1.0, 2.0]}, ShapeError, "2 weights for 4 ids"),
        ({"weights": [1, 2, 3, 4]}, DTypeError, "float32 or float64"),
        ({"batch_size_per_feature": [3, 2]}, ShapeError, "sums to 5, but there are 4 bags"),
        ({"batch_size_per_feature": [5, -1]}, ArgumentError, "at least 0"),
        ({"batch_size_per_feature": [4]}, ShapeError, "one value per feature"),
        ({"total_num_blocks": [4, 3]}, ArgumentError, "multiple of my_size"),
        ({"total_num_blocks": [4, 0]}, ArgumentError, "at least 1"),
        ({"total_num_blocks": [4]}, ShapeError, "one value per feature"),
        ({"total_num_blocks": [4, 2**32], "block_sizes": [0, 0]}, ArgumentError, "overflows int32"),
        ({"keep_orig_idx_per_feature": [True]}, ShapeError, "one value per feature"),
        ({"keep_orig_idx_per_feature": [1, 0]}, DTypeError, "bool"),
        ({"block_bucketize_pos": 3}, ShapeError, "3 boundaries"),
        ({"block_bucketize_pos": [[0, 2, 8]]}, ShapeError, "each of the 2 features"),
        ({"block_bucketize_pos": [[0, 8], [0, 8]]}, ShapeError, "3 boundaries"),
        ({"block_bucketize_pos": [[0, 2, 8], [0, 8]]}, ShapeError, "ragged"),
        ({"block_bucketize_pos": [[0, 2, 8], [0, 2.5, 8]]}, DTypeError, "integers"),
        ({"block_bucketize_pos": [[0, 2, 8], [3, 4, 8]]}, ArgumentError, r"\[1\] starts at 3"),
        ({"block_bucketize_pos": [[0, 2, 8], [0, 9, 8]]}, ArgumentError, r"\[1\] falls from 9 to 8"),
        ({"block_bucketize_pos": [[0, 2, 2**31]] * 2}, ArgumentError, "overflows int32"),
        ({"block_bucketize_pos": [[0, 2, 2**30]] * 2, "block_sizes": [1, 0]}, ArgumentError, "1.* overflows"),
        (
            {"block_bucketize_pos": [[0, 0, 0]] * 2, "block_sizes": [1, 0]},
            ArgumentError,
            r"\[1\] is all zeros",
        ),
    ],
)
def test_malformed_input_is_refused_with_its_cause(change, error, message):
    with pytest.raises(error, match=message):
        bucketize(**VALID | change)


def test_importing_the_package_loads_neither_numba_nor_scipy():
    code = "import sys, boxing.sparse; sys.exit('numba' in sys.modules or 'scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60, cwd=Path(__file__).parents[2])


def test_without_numba_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "boxing.sparse.bucketize_kernels", raising=False)
    with pytest.raises(MissingExtraError, match=r"needs numba.*\[sparse\]"):
        bucketize(**VALID)
