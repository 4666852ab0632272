"""Messages of more than 2^31 elements, at full size. It needs 13 GiB, so the test suite lowers the limit instead.

mpirun -n 2 python -m tests.mpi.long_message
"""

import numpy as np

import boxing as bx
from boxing import B, P, S
from tests.runtime.support import identity_graph

LENGTH, PERIOD = 2**31 + 8, 251
mesh, rank = bx.Mesh(x=2), bx.rank()
PATTERN = (np.arange(PERIOD * 2**16) % PERIOD).astype(np.uint8)


def parts(array):
    return (array[start : start + len(PATTERN)] for start in range(0, len(array), len(PATTERN)))


def check(whole):
    assert whole.shape == (LENGTH,)
    assert all((part == PATTERN[: len(part)]).all() for part in parts(whole))


for transport in "mpi", "shared":
    for source in S(0), S(0, sizes=[LENGTH, 0]), P():
        layout = mesh.layout(source)
        with bx.compile(identity_graph((LENGTH,), "uint8", layout, mesh.layout(B))).load(transport=transport) as exe:
            first = layout.slices((LENGTH,), rank)[0].start
            rolled = np.roll(PATTERN, -first)
            if source == P():
                rolled = rolled - 1 if rank else np.ones_like(rolled)
            for part in parts(exe.inputs["x"]):
                part[...] = rolled[: len(part)]
            exe.run()
            check(exe.outputs["y"])
        part = None
        if rank == 0:
            print(f"{source} to B on {transport}: right", flush=True)

whole = np.resize(PATTERN, LENGTH) if rank == 0 else None
check(bx.from_root(whole, bx.Mesh(x=1, ranks=[1]).layout(B)).numpy())
if rank == 0:
    print("from_root and numpy: right")
