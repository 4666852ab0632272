"""Run under mpirun: a job in which rank 1 commits the named fault, on the named transport."""

import os
import signal
import sys
import time

import numpy as np

import boxing as bx
from boxing import B, P, S

fault, transport = sys.argv[1:]
mesh, is_culprit = bx.Mesh(x=bx.world_size()), bx.rank() == 1
timeout = 0.5 if fault in ("stall", "stall and catch", "gather alone and wait") else 600


def load(comm=None):
    g = bx.Graph()
    x = g.input("x", (64,), "float32", mesh.layout(P()))
    g.output("y", np.log(x.to(mesh.layout(S(0)))).sum(), mesh.layout(B))
    g.output("split", x, mesh.layout(S(0)))
    return bx.compile(g).load(comm, transport, timeout)


def say_ready():
    sys.stdout.write(f"{os.getpid()} {time.time()}\n")
    sys.stdout.flush()


if fault == "bad argument":
    say_ready()
    timeout = 0 if is_culprit else timeout
rotated = sys.modules["mpi4py.MPI"].COMM_WORLD.Split(0, (bx.rank() + 1) % 3) if fault == "exit, renumbered" else None
first, second = load(rotated), load()
x = bx.from_local(np.ones(64, "float32"), mesh.layout(P()))
split = first(x=x)["split"]
say_ready()

if fault in ("raise inside", "raise inside and catch"):
    x = bx.from_local(np.zeros(64, "float32"), x.layout)
    np.seterr(all="raise" if is_culprit else "ignore")
if fault == "gather alone and wait":
    split.numpy() if is_culprit else time.sleep(600)
if fault == "interrupt":
    while True:
        first(x=x)
if is_culprit:
    match fault:
        case "raise outside":
            raise ZeroDivisionError("the user's own mistake")
        case "exit" | "exit, renumbered":
            with first:
                sys.exit(0)
        case "finalize":
            sys.modules["mpi4py.MPI"].Finalize()
            sys.exit(0)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "wrong shape":
            x = bx.from_local(np.ones(63, "float32"), x.layout)
        case "wrong dtype":
            x = bx.from_local(np.ones(64), x.layout)
        case "stall" | "stall and catch":
            time.sleep(600)
        case "skip":
            second(x=x)
        case "gather alone":
            split.numpy()
        case "other order":
            first, second = second, first
try:
    first(x=x)
except (bx.BoxingError, FloatingPointError):
    if fault == "raise inside and catch" and is_culprit:
        time.sleep(600)
    if fault == "stall and catch":
        sys.exit(0)
    raise
second(x=x)
print("finished")
