import json

import numpy as np
import boxing as bx
from boxing import S

mesh = bx.Mesh(dp=2, tp=4)
by_rows, by_columns = mesh.layout(tp=S(0)), mesh.layout(tp=S(1))


def model(batch, up, down):
    g = bx.Graph()
    x = g.input("x", (4096, 512), "float32", batch)
    for i in range(12):
        w1 = g.input(f"up{i}", (512, 4096), "float32", up)
        w2 = g.input(f"down{i}", (4096, 512), "float32", down)
        x = np.tanh(np.tanh(x @ w1) @ w2)
    g.output("y", x, batch)
    return g

as_loaded = mesh.layout(dp=S(0, sizes=[3584, 512]))
poor = bx.compile(model(as_loaded, up=by_rows, down=by_columns))
print(poor)

print(poor.explain(1))

better = bx.compile(model(as_loaded, up=by_columns, down=by_rows))
print(better.explain())

print(as_loaded.draw((4096, 512)))

graph = model(mesh.layout(dp=S(0)), up=by_columns, down=by_rows)
good = bx.compile(graph)
print(good)
good.to_html("plan.html")

def report(plan):
    return json.loads(plan.to_json())


for per_host in 4, 2:
    plan = bx.compile(graph, topology=bx.Topology(ranks_per_host=per_host))
    print(f"{per_host} ranks a host: {report(plan)['totals']['predicted_seconds'] * 1e3:.0f} ms of communication")

budget = 12 * 2 * (4096 * 512 * 4) * (4 - 1)
assert report(good)["totals"]["bytes_received"] <= budget
assert report(good)["totals"]["collectives"] <= 12
assert report(good)["warnings"] == []
