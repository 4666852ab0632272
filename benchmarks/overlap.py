"""How much of a data-parallel step's communication hides behind its compute, on a 1 Gbit/s link.

    python -m benchmarks overlap

The two hosts are network namespaces joined by a rate-limited veth pair, inside a namespace of their own, so the
machine's network is untouched. That needs root, iproute2 and MPICH. Three plans take turns: the gradients of an MLP
left pending, their all-reduce alone, and both. The hidden share is (compute + communication - both) / communication.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks.frame import MPICH
from benchmarks.frame.report import duration, verdict

LAYERS, WIDTH = 16, 512
LINK_BYTES_A_SECOND = 125e6
COMPUTE_OVER_COMMUNICATION = 3
ROUNDS = 41
TARGET = 0.7
HOSTS = "10.0.0.1", "10.0.0.2"

NETWORK = f"""
set -e
mount -t tmpfs tmpfs /run
for host in {" ".join(HOSTS)}; do ip netns add $host; done
ip link add link0 netns {HOSTS[0]} type veth peer name link0 netns {HOSTS[1]}
for host in {" ".join(HOSTS)}; do
    ip -n $host address add $host/24 dev link0
    ip -n $host link set lo up
    ip -n $host link set link0 up
    tc -n $host qdisc add dev link0 root tbf rate 1gbit burst 256kb latency 50ms
done
for host in {" ".join(HOSTS)}; do
    until ip -n $host link show link0 | grep -q "state UP"; do sleep 0.1; done
done
exec ip netns exec {HOSTS[0]} "$@"
"""

# Stands in for rsh.
ENTER_HOST = """#!/bin/sh
host=$1; shift
exec ip netns exec "$host" unshare -u sh -c "hostname $host; $*"
"""


def plans(rows):
    import boxing as bx

    mesh = bx.Mesh(dp=bx.world_size())
    topology = bx.Topology(ranks_per_host=mesh.size // len(HOSTS), network_bandwidth=LINK_BYTES_A_SECOND)
    whole, pending = mesh.layout(bx.B), mesh.layout(bx.P())

    def gradients(layout):
        g = bx.Graph()
        h = g.input("x", (rows * mesh.size, WIDTH), "float32", mesh.layout(bx.S(0)))
        weights = [g.input(f"w{i}", (WIDTH, WIDTH), "float32", whole) for i in range(LAYERS)]
        for weight in weights:
            h = np.tanh(h @ weight)
        for i, gradient in enumerate(bx.grad((h * h).sum(), weights)):
            g.output(f"w{i}", gradient, layout)
        return g

    exchange = bx.Graph()
    for i in range(LAYERS):
        exchange.output(f"w{i}", exchange.input(f"w{i}", (WIDTH, WIDTH), "float32", pending), whole)
    return [bx.compile(g, topology=topology) for g in (gradients(pending), exchange, gradients(whole))]


def rows_for_this_machine(world, trial_rows=512):
    """A much longer compute would drown the communication in its own noise."""
    with plans(trial_rows)[0].load() as compute:
        seconds = min(timeit.repeat(compute.run, number=1, repeat=7))
    wanted = COMPUTE_OVER_COMMUNICATION * LAYERS * WIDTH**2 * 4 / LINK_BYTES_A_SECOND
    return round(trial_rows * wanted / max(world.allgather(seconds)))


def measure():
    from mpi4py import MPI

    world, rng = MPI.COMM_WORLD, np.random.default_rng(0)
    assert world.Split_type(MPI.COMM_TYPE_SHARED).size * len(HOSTS) == world.size
    compute, exchange, both = executables = [plan.load() for plan in plans(rows_for_this_machine(world))]
    times = np.zeros((ROUNDS + 1, 3))
    for row in times:
        for name, view in compute.inputs.items():
            view[...] = rng.standard_normal(view.shape, "float32") * (1 + world.rank if name == "x" else WIDTH**-0.5)
            both.inputs[name][...] = view
        for column, exe in enumerate(executables):
            world.Barrier()
            start = time.perf_counter()
            exe.run()
            row[column] = world.allreduce(time.perf_counter() - start, MPI.MAX)
            if exe is compute:
                for name, view in exchange.inputs.items():
                    view[...] = compute.outputs[name]
        for name, addend in compute.outputs.items():
            expected = sum(world.allgather(addend[:8]))
            for exe in exchange, both:
                np.testing.assert_allclose(exe.outputs[name][:8], expected, rtol=1e-4, atol=1e-3)
    if world.rank == 0:
        alone, sent, together = times[1:].T
        low, hidden, high = np.percentile((alone + sent - together) / sent, [10, 50, 90])
        print(
            *map("{} {}".format, ("compute", "communication", "both"), map(duration, np.median(times[1:], 0))), sep=", "
        )
        print(f"hidden {hidden:.0%} ({low:.0%} to {high:.0%})   {verdict('>=', TARGET, hidden)}")


def launch(ranks):
    if subprocess.run(["unshare", "-n", "-m", "tc", "-V"], capture_output=True).returncode:
        print("overlap: skipped, as making two hosts needs root and iproute2")
        return
    with tempfile.TemporaryDirectory() as folder:
        enter = Path(folder) / "enter-host"
        enter.write_text(ENTER_HOST)
        enter.chmod(0o700)
        hosts = ",".join(f"{host}:{ranks // len(HOSTS)}" for host in HOSTS)
        job = [Path(sys.executable).with_name("mpiexec"), "-launcher", "rsh", "-launcher-exec", enter]
        job += ["-localhost", HOSTS[0], "-hosts", hosts, "-n", str(ranks), sys.executable, "-m", __spec__.name]
        variables = MPICH.process_variables() | {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "link0"}
        subprocess.run(["unshare", "-n", "-m", "sh", "-c", NETWORK, "sh", *job], env=variables, check=True, timeout=300)


if __name__ == "__main__":
    measure() if "PMI_RANK" in os.environ else launch(int(sys.argv[1]) if sys.argv[1:] else 2)
