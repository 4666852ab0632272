import json
import math
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest

import boxing as bx
from boxing.cost.timeline import predict
from boxing.cost.traffic import deliveries, is_all_reduce
from boxing.ir import Spec
from boxing.layouts import box_shape
from boxing.reports.traffic_matrix import TrafficMatrices
from boxing.schedule.collective import Hop
from boxing.wording import printable
from tests.passes.random_programs import random_case, random_layout, random_mesh
from tests.reports.models import HOSTILE, LAYER_LINE, hostile, mlp, sums

# "..." stands for any text.
VERSION_1 = """{
 "version": 1, "meshes": [{"axes": {"x": 2}, "ranks": null}], "peak_bytes": PEAK,
 "totals": {"collectives": 1, "bytes_received": 2048, "busiest_rank_bytes": 1024, "predicted_seconds": 2.0},
 "baseline": {"collectives": 1, "bytes_received": 2048, "busiest_rank_bytes": 1024, "predicted_seconds": 2.0},
 "collectives": [{
  "kind": "all_reduce", "reduction": "sum", "axes": ["x"], "group_count": 1, "group_size": 2,
  "bytes_received": 2048, "busiest_rank_bytes": 1024, "predicted_seconds": 2.0, "not_fused": null,
  "tensors": [{
   "name": "a", "shape": [256], "dtype": "float32", "bytes_received": 2048, "asked": true, "why": "...",
   "before": {"mesh": 0, "layout": "(P)"}, "after": {"mesh": 0, "layout": "(B)"}, "sources": ["..."]}]}],
 "warnings": [{"code": "replicated", "message": "...", "source": "..."}]
}"""


def test_json_has_the_figures_of_the_formula():
    document = json.loads(bx.compile(mlp(), topology=bx.Topology(latency=1, bandwidth=32768)).to_json())
    cost = {"bytes_received": 2 * 2 * 32768, "busiest_rank_bytes": 32768, "predicted_seconds": 2.0}
    assert document["version"] == 1 and document["meshes"] == [{"axes": {"dp": 2, "tp": 2}, "ranks": None}]
    assert document["totals"] == document["baseline"] == {"collectives": 1, **cost}
    (collective,) = document["collectives"]
    (tensor,) = collective.pop("tensors")
    groups = {"axes": ["tp"], "group_count": 2, "group_size": 2}
    assert collective == {"kind": "all_reduce", "reduction": "sum", **groups, **cost, "not_fused": None}
    assert tensor.pop("sources")[0].endswith(LAYER_LINE)
    assert tensor == {
        "name": "matmul of down0",
        "shape": [128, 128],
        "dtype": "float32",
        "before": {"mesh": 0, "layout": "(S0, P)"},
        "after": {"mesh": 0, "layout": "(S0, B)"},
        "bytes_received": 2 * 2 * 32768,
        "asked": False,
        "why": "matmul contracts a split dim",
    }


def test_json_still_has_all_that_a_stored_version_1_file_has():
    def holds(now, stored):
        if isinstance(stored, dict):
            return all(holds(now[key], value) for key, value in stored.items())
        if isinstance(stored, list):
            return len(now) == len(stored) and all(map(holds, now, stored))
        return isinstance(now, str) if stored == "..." else now == stored

    g = sums("a", ranks=2)
    g.output("w", g.input("w", (2**26,), "int8", bx.Mesh(x=2).layout()))
    plan = bx.compile(g, topology=bx.Topology(latency=1, bandwidth=1024))
    stored = json.loads(VERSION_1.replace("PEAK", str(plan.peak_bytes)))
    assert holds(json.loads(plan.to_json()), stored)


def test_every_json_key_is_documented():
    g = mlp()
    g.output("large", g.input("w", (2**26,), "int8", bx.Mesh(dp=2, tp=2).layout()))
    text = bx.compile(g).to_json()
    manual = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text()
    assert json.loads(text)["warnings"]
    assert {key for key in re.findall(r'"(\w+)":', text) if f"`{key}`" not in manual} <= {"dp", "tp"}


@pytest.mark.parametrize("seed", range(12))
def test_all_reports_of_a_random_program_agree_with_the_plan(seed, tmp_path):
    plan = bx.compile(random_case(seed).graph)
    document, graph = json.loads(plan.to_json()), plan.to_networkx()
    found = [(c["kind"], c["bytes_received"], c["group_count"], c["group_size"]) for c in document["collectives"]]
    assert found == [(c.kind, c.bytes_received, len(c.groups), len(c.groups[0])) for c in plan.collectives]
    assert sum(size for _, size in graph.nodes(data="bytes_received")) == plan.bytes_received
    unoptimised = bx.compile(random_case(seed).graph, optimize=False)
    assert document["baseline"] == pytest.approx(json.loads(unoptimised.to_json())["totals"])
    assert plan.explain().splitlines()[0] == str(plan).splitlines()[0]
    plan.to_html(tmp_path / "plan.html")
    traffic = json.loads(re.search(r'json">(.*?)</script>', (tmp_path / "plan.html").read_text())[1])["traffic"]
    shape, unit = traffic["total"]
    assert sum(traffic["shapes"][shape]) * unit == pytest.approx(plan.bytes_received, rel=1e-4)


def test_networkx_graph_has_one_node_for_a_bucket():
    graph = bx.compile(sums("abc")).to_networkx()
    (bucket,) = [node for node, role in graph.nodes(data="role") if role == "collective"]
    assert networkx.is_directed_acyclic_graph(graph) and len(graph) == 7
    assert sorted(graph.nodes[node]["name"] for node in graph.predecessors(bucket)) == ["a", "b", "c"]
    assert [layout for *_, layout in graph.out_edges(bucket, data="layout")] == ["(B)"] * 3


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not on PATH")
def test_graphviz_draws_hostile_names_as_they_are():
    plan = bx.compile(hostile())
    drawn = subprocess.run(["dot", "-Tsvg"], input=plan.to_dot(), capture_output=True, text=True, check=True)
    picture = ElementTree.fromstring(drawn.stdout)
    assert printable(HOSTILE) in [text.text for text in picture.findall(".//{*}text")]
    assert len(picture.findall(".//{*}g[@class='node']")) == len(plan.to_networkx())


def test_traffic_matrix_counts_what_each_rank_delivers():
    rng, shape, checked = np.random.default_rng(0), (7, 5, 3), 0
    while checked < 300:
        mesh = random_mesh(rng, 8)
        source = random_layout(rng, mesh, shape).fit(shape)
        target = random_layout(rng, mesh if rng.random() < 0.6 else random_mesh(rng, 8), shape).without_partial()
        hop = Hop(Spec(shape, np.dtype("int16")), source, target.fit(shape))
        if is_all_reduce(hop):
            continue
        expected = np.zeros((8, 8))
        for delivery in (delivery for rank in target.mesh.ranks for delivery in deliveries(hop, rank)):
            expected[delivery.sources, delivery.target] += 2 * math.prod(box_shape(delivery.box))
        np.fill_diagonal(expected, 0)
        np.testing.assert_array_equal(TrafficMatrices(np.arange(8)).of([hop]), expected)
        blocks = expected.reshape(4, 2, 4, 2).sum(axis=(1, 3))
        np.testing.assert_array_equal(TrafficMatrices(np.arange(8), most=4).of([hop]), blocks)
        checked += 1


def test_all_reduce_traffic_is_two_shares_between_each_pair_of_a_group():
    mesh = bx.Mesh(a=2, b=3)
    hop = Hop(Spec((30,), np.dtype("int8")), mesh.layout(b=bx.P()), mesh.layout())
    np.testing.assert_array_equal(TrafficMatrices(np.arange(6)).of([hop]), np.kron(np.eye(2), 20 * (1 - np.eye(3))))


def test_all_to_all_among_65536_ranks_is_counted_without_visiting_their_pairs():
    ranks, block = 2**16, 2**10
    mesh = bx.Mesh(x=ranks)
    hop = Hop(Spec((ranks, ranks), np.dtype("int8")), mesh.layout(bx.S(0)), mesh.layout(bx.S(1)))
    np.testing.assert_array_equal(TrafficMatrices(np.arange(ranks)).of([hop]), block**2 - block * np.eye(64))


def test_timeline_hides_a_transfer_behind_independent_work_only_when_reordered():
    g, mesh = sums("a"), bx.Mesh(x=3)
    w = g.input("w", (300, 300), "float32", mesh.layout())
    g.output("z", w @ w, mesh.layout())
    g.output("b", np.exp(g.input("b", (8,), "float32", mesh.layout(bx.P()))), mesh.layout())
    topology = bx.Topology(ranks_per_host=1, flops=1e9)
    reordered, plain = (bx.compile(g, topology=topology, disable=names).facts for names in ((), "reorder"))
    assert predict(plain.program, topology).waiting == pytest.approx(plain.totals.seconds)
    assert predict(reordered.program, topology).waiting == 0
    # Within a host the ranks do the copying, so only the latency is hidden.
    one_host = bx.Topology(latency=1e-5, flops=1e9, copy_bandwidth=1e30)
    assert predict(reordered.program, one_host).waiting == pytest.approx(reordered.totals.busiest / 8e9, rel=0.01)


def test_a_step_is_predicted_for_the_rank_with_the_largest_shard():
    g, mesh = bx.Graph(), bx.Mesh(x=2)
    x = g.input("x", (100, 10), "float32", mesh.layout(bx.S(0, [90, 10])))
    g.output("y", x @ g.input("w", (10, 10), "float32", mesh.layout()))
    graph = bx.compile(g, topology=bx.Topology(flops=1, copy_bandwidth=1e30)).to_networkx()
    assert sum(seconds for _, seconds in graph.nodes(data="predicted_seconds")) == pytest.approx(2 * 90 * 10 * 10)
