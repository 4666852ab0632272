import json

import pytest

import boxing as bx
from tests.reports.models import sums

TIMINGS = [("all_reduce", 256, 1e-3), ("all_reduce", 4096, 4e-3)]


def predicted(names, **settings):
    """Each name adds 1 KiB to what each of 2 ranks receives."""
    plan = bx.compile(sums(names, ranks=2), topology=bx.Topology(**settings))
    return json.loads(plan.to_json())["totals"]["predicted_seconds"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_topology_comes_back_from_its_file_however_an_editor_saved_it(encoding, tmp_path):
    topology, path = bx.Topology(ranks_per_host=4, latency=0, timings=TIMINGS), tmp_path / "t.json"
    topology.save(path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert bx.Topology.load(path) == topology


def test_a_version_1_file_opens(tmp_path):
    (tmp_path / "t.json").write_text(
        """{"version": 1, "ranks_per_host": 8, "latency": 1e-06, "bandwidth": 2e9, "network_latency": 3e-05,
        "network_bandwidth": 4e8, "copy_bandwidth": 5e9, "flops": 6e10, "timings": [["all_gather", 2048, 7e-06]]}"""
    )
    topology = bx.Topology.load(tmp_path / "t.json")
    assert (topology.ranks_per_host, topology.latency, topology.bandwidth) == (8, 1e-6, 2e9)
    assert (topology.network_latency, topology.network_bandwidth) == (3e-5, 4e8)
    assert (topology.copy_bandwidth, topology.flops, topology.timings) == (5e9, 6e10, (("all_gather", 2048, 7e-6),))


def test_timings_are_interpolated_and_extended_but_only_within_a_host():
    assert predicted("a", timings=TIMINGS) == pytest.approx(2e-3)
    assert predicted("abcdefgh", timings=TIMINGS) == pytest.approx(8e-3)
    assert predicted("a", timings=TIMINGS, ranks_per_host=1, network_latency=1, network_bandwidth=1024) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not JSON"),
        ("[1]", 'no "version"'),
        ('{"version": 2}', "of version 2"),
        ('{"version": 1, "bandwith": 1}', "sets 'bandwith'"),
        ('{"version": 1, "bandwidth": "fast"}', "bandwidth is 'fast'"),
        ('{"version": 1, "latency": NaN}', "latency is nan"),
        ('{"version": 1, "ranks_per_host": true}', "ranks_per_host is True"),
        ('{"version": 1, "timings": [["all_reduce", 1]]}', "has the timing"),
        ('{"version": 1, "timings": 3}', "has the timing"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_cause(text, cause, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.json.*{cause}"):
        bx.Topology.load(tmp_path / "bad.json")
