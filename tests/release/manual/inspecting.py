import numpy as np
import boxing as bx
from boxing import S

mesh, g = bx.Mesh(dp=2, tp=2), bx.Graph()
x = g.input("x", (64, 128), "float32", mesh.layout(dp=S(0)))
w1 = g.input("w1", (128, 256), "float32", mesh.layout(tp=S(1)))
w2 = g.input("w2", (256, 128), "float32", mesh.layout(tp=S(0)))
g.output("y", np.tanh(x @ w1) @ w2)
plan = bx.compile(g)
print(plan)

plan.to_html("plan.html")

import json

totals = json.loads(plan.to_json())["totals"]
assert totals["collectives"] <= 1 and totals["bytes_received"] <= 64 * 1024

bx.Topology(ranks_per_host=2, network_bandwidth=12.5e9).save("topology.json")
plan = bx.compile(g, topology=bx.Topology.load("topology.json"))
