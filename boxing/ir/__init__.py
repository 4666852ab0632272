"""The IR, and what an op definition is made of."""

from boxing.ir.literal import Literal
from boxing.ir.op import Aliasing, Array, Example, Op, Shard
from boxing.ir.program import Node, Program, Value
from boxing.ir.rule import Label, Linear, Rule, Scaled, Window
from boxing.ir.spec import DType, Shape, Spec
from boxing.ir.strategies import Strategy

__all__ = [
    "Aliasing",
    "Array",
    "DType",
    "Example",
    "Label",
    "Linear",
    "Literal",
    "Node",
    "Op",
    "Program",
    "Rule",
    "Scaled",
    "Shape",
    "Shard",
    "Spec",
    "Strategy",
    "Value",
    "Window",
]
