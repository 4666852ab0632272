"""Meshes, shapes, layouts and sizes as they are typed at a shell."""

from __future__ import annotations

import argparse
import re

from boxing.cost.model import Topology
from boxing.errors import LayoutError, ShapeError
from boxing.layouts import B, Layout, Mesh, P, Placement, S

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SPLIT = re.compile(r"s(?:plit)?(?:(-?\d+)|\((-?\d+)\))(?:\[(\d+(?:,\d+)*)\])?(?:\.(\d))?")
_PARTIAL = re.compile(r"p(?:artial)?_?(?:([a-z]*)|\([\"']?([a-z]*)[\"']?\))")


def parse_bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d*)?(?:e\d\d?)?) ?([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 64KiB or 1.5GB")
    return int(float(found[1]) * _UNITS[found[2]])


def parse_shape(text: str) -> tuple[int, ...]:
    inside = text.strip("()[], ")
    lengths = re.split(r"\s*[,x]\s*|\s+", inside) if inside else []
    if not all(length.isdecimal() and len(length) < 20 for length in lengths):
        raise ShapeError(f"{text!r} is not a shape. Write it as 1024,512.")
    return tuple(map(int, lengths))


def parse_mesh(text: str) -> Mesh:
    axes = [re.fullmatch(r"\s*(\w+)\s*=\s*(\d{1,18})\s*", axis) for axis in text.split(",")]
    sizes = {axis[1]: int(axis[2]) for axis in axes if axis}
    if len(sizes) != len(axes):
        raise LayoutError(f"{text!r} is not a mesh. Give each axis its own name and a size, as in dp=2,tp=4.")
    return Mesh(**sizes)  # type: ignore[arg-type]


def parse_layout(text: str, mesh: Mesh) -> Layout:
    """As `S0,P`, `(S(0), P(max))`, `S0[3,5],B`, `S0.1,S0.0` or `tp=s1`."""
    bare = "".join(text.split())
    bare = bare[1:-1] if bare[:1] + bare[-1:] in ("()", "[]") else bare
    parts = [part.rpartition("=") for part in re.split(r",(?![^\[]*\])", bare.rstrip(","))]
    names = {name for name, _, _ in parts}
    if "" not in names and len(names) == len(parts):
        words = {name: word for name, _, word in parts}
    elif names == {""} and len(parts) == len(mesh.names):
        words = {name: word for name, (_, _, word) in zip(mesh.names, parts)}
    else:
        raise LayoutError(
            f"the layout {text!r} doesn't suit a mesh with the axes {', '.join(mesh.names)}. Give one placement for "
            f"each axis, in order, or name each once, as in {mesh.names[-1]}=S0."
        )
    layout = mesh.layout(**{name: _placement(word) for name, word in words.items()})
    depths = {mesh.names.index(name): word.partition(".")[2] for name, word in words.items()}
    nested = [split._replace(axes=tuple(sorted(split.axes, key=depths.__getitem__))) for split in layout.splits]
    if any(old != new and old.pieces for old, new in zip(layout.splits, nested)):
        raise LayoutError(f"the layout {text!r} both gives sizes and reorders a nested split. Leave out one of them.")
    return Layout(mesh, nested, layout.partial)


def _placement(word: str) -> Placement:
    lower = word.lower()
    if lower in ("b", "b()", "broadcast"):
        return B
    if split := _SPLIT.fullmatch(lower):
        return S(int(split[1] or split[2]), split[3] and map(int, split[3].split(",")))  # type: ignore[arg-type]
    if partial := _PARTIAL.fullmatch(lower):
        return P(partial[1] or partial[2] or "sum")
    raise LayoutError(f"{word!r} is not a placement. Write S0 or S(0), S0[3,5] with sizes, B, P or P(max).")


def add_topology_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--topology", metavar="FILE", help="a file that boxing calibrate wrote")
    parser.add_argument("--ranks-per-host", type=int, metavar="N", help="default: the topology's, or one host")


def topology_of(arguments: argparse.Namespace) -> Topology | None:
    topology = None if arguments.topology is None else Topology.load(arguments.topology)
    if arguments.ranks_per_host is None:
        return topology
    return Topology(**vars(topology or Topology()) | {"ranks_per_host": arguments.ranks_per_host})
