"""For tests that run alike in the simulator and in a job of six ranks."""

import math

import numpy as np

import boxing as bx


def mesh_of(**axes):
    """On the first ranks, so that the others idle."""
    return bx.Mesh(**axes, ranks=range(math.prod(axes.values())))


def identity_graph(shape, dtype, source, target):
    g = bx.Graph()
    g.output("y", g.input("x", shape, dtype, source), target)
    return g


def boxed(x, source, target, transport, **options):
    plan = bx.compile(identity_graph(x.shape, x.dtype, source, target), **options)
    with plan.load(transport=transport) as exe:
        return exe(x=x)["y"]


def addends(arrays, layout, dtype=None):
    arrays = [np.asarray(array, dtype) for array in arrays]
    return bx.from_shards(dict(zip(layout.mesh.ranks, arrays)), layout, arrays[0].shape)


def assert_holds(array, whole):
    """Exactly, in the whole value and in every shard that this process has."""
    np.testing.assert_array_equal(array.numpy(), whole, strict=True)
    for rank, shard in array.shards.items():
        np.testing.assert_array_equal(shard, whole[array.layout.slices(whole.shape, rank)], strict=True)
