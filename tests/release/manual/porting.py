import numpy as np
import boxing as bx
from boxing import P, S

mesh = bx.Mesh(x=bx.world_size())
whole, rows, columns, addends = mesh.layout(), mesh.layout(S(0)), mesh.layout(S(1)), mesh.layout(P())

gradients = {"w": np.ones((4, 3), "float32"), "b": np.ones(3, "float32")}  # this rank's own

# Was: for g in gradients.values(): comm.Allreduce(MPI.IN_PLACE, g)
summed = bx.reshard({name: bx.from_local(g, addends) for name, g in gradients.items()}, whole)
assert (summed["w"].local == bx.world_size()).all()
