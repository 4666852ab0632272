"""OneFlow's own tests of layout changes, with each rank's expected shard."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import boxing as bx


def layout_of(description):
    ranks = np.array(description["placement"])
    mesh = bx.Mesh(**dict(zip("xy", ranks.shape)), ranks=ranks.ravel())
    named = {"B": bx.B, "P": bx.P()}
    return mesh.layout(*[named.get(word) or bx.S(int(word[1:])) for word in description["sbp"]])


def check_case(case, transport, dtype, optimize):
    shape, source, target = tuple(case["global_shape"]), layout_of(case["src"]), layout_of(case["dst"])
    given, expected = ({int(r): np.array(a, dtype) for r, a in case[key].items()} for key in ("inputs", "expected"))
    g = bx.Graph()
    x = g.input("x", shape, dtype, source)
    for via in case["via"]:
        x = x.to(layout_of(via))
    g.output("y", x, target)
    given = {r: given[r].reshape(np.empty(shape)[source.slices(shape, r)].shape) for r in source.mesh.ranks}
    with bx.compile(g, optimize=optimize).load(transport=transport) as exe:
        y = exe(x=bx.from_shards(given, source, shape))["y"]
    here = set(target.mesh.ranks) if transport == "simulate" else set(target.mesh.ranks) & {bx.rank()}
    assert set(y.shards) == here, case["id"]
    if case["compare"] == "exact":
        for rank, shard in y.shards.items():
            np.testing.assert_array_equal(shard, expected[rank].reshape(shard.shape), case["id"], strict=True)
        return
    total = np.zeros(shape, dtype)
    for rank in target.mesh.ranks:
        total[target.slices(shape, rank)] += expected[rank]
    copies = np.prod([size for size, placement in zip(target.mesh.shape, target.placements) if placement == bx.B])
    np.testing.assert_array_equal(y.numpy() * copies, total, case["id"])


def test_all_69_cases_give_oneflows_shards(transport):
    if "BOXING_CASES" not in os.environ:
        pytest.skip("BOXING_CASES does not name the folder of outside test cases")
    cases = json.loads((Path(os.environ["BOXING_CASES"]) / "oneflow_boxing.json").read_text())["cases"]
    assert len(cases) == 69
    for case in cases:
        check_case(case, transport, "float32", optimize=True)
        if case["via"]:
            check_case(case, transport, "int32", optimize=False)
