"""Meshes, and how a tensor lies across one."""

from boxing.layouts.boxes import Box, Pieces, box_shape, box_slices, even_pieces, intersect, part_of
from boxing.layouts.layout import AutoLayout, DimSplit, Layout, Mesh
from boxing.layouts.placements import PICK, REDUCTIONS, B, Broadcast, P, Partial, Placement, S, Split, commute

__all__ = [
    "PICK",
    "REDUCTIONS",
    "AutoLayout",
    "B",
    "Box",
    "Broadcast",
    "DimSplit",
    "Layout",
    "Mesh",
    "P",
    "Partial",
    "Pieces",
    "Placement",
    "S",
    "Split",
    "box_shape",
    "box_slices",
    "commute",
    "even_pieces",
    "intersect",
    "part_of",
]
