"""Random programs with views, writes, loops, deleted names and reads, as source text.

Each statement is tried on NumPy first. Values stay small whole numbers, so that even sums have one right answer.
"""

import itertools
import random
import textwrap

import numpy as np

SHAPES = [(131, 130), (131, 130), (130,), (7, 131, 19), (6, 5)]
NAMES = "abcde"


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(-9, 10, shape).astype(float) for shape in SHAPES]


class _Writer:
    def __init__(self, seed, selects):
        self.rng, self.selects, self.count = random.Random(seed), selects, 0
        self.scope = {"np": np, "read": np.copy, "seen": [], **dict(zip(NAMES, arguments(seed)))}

    def array(self):
        return self.rng.choice([name for name, each in self.scope.items() if isinstance(each, np.ndarray)])

    def fresh(self):
        self.count += 1
        return f"v{self.count}" if self.rng.random() < 0.7 else self.array()

    def subscript(self, name, variable=None):
        items = []
        for length in self.scope[name].shape:
            start, stop = sorted(self.rng.choices([0, 1, 2, length // 2, length - 2, length - 1, length], k=2))
            choices = [":", ":", "1:", ":-1", "1:-1", f"{start}:{stop}", "::2", "::-1", self.rng.randrange(length or 1)]
            items.append(str(self.rng.choice(choices + [variable, f"{variable}:{variable} + 2"] * 3 * bool(variable))))
        return f"{name}[{', '.join(items) or '...'}]"

    def view(self):
        name = self.array()
        shaped = [".T", ".reshape(-1)", ".ravel()", "[None]", ".swapaxes(0, -1)", "[...]"]
        return self.subscript(name) if self.rng.random() < 0.7 else name + self.rng.choice(shaped)

    def like(self, target, variable=None):
        """An expression that broadcasts to the target."""
        shape = np.shape(eval(target, self.scope, {"k": 0}))
        for _ in range(60):
            other = self.subscript(self.array(), variable) + self.rng.choice(["", "", ".T"])
            try:
                found = np.shape(eval(other, self.scope, {"k": 0}))
                if found and np.broadcast_shapes(found, shape) == shape:
                    return other
            except (IndexError, ValueError):
                pass
        return self.rng.choice([f"{self.array()}.max()", "2.0", "-3"])

    def expression(self, first, variable=None):
        other, number = self.like(first, variable), f"(1.0 + {variable})" if variable else "2.0"
        return self.rng.choice(
            [
                f"({first} * {number} - {other}) % 17",
                f"np.maximum({first}, {other})",
                f"np.where({first} > 3, {other}, -1.0)",
                f"np.roll({first}, 1, 0)",
                f"{first}.sum(0) % 13",
                f"{first}.cumsum(-1) % 11",
                f"{first}.copy()",
                other,
            ]
        )

    def write(self, variable=None):
        name = self.array()
        target = self.subscript(name, variable)
        other = self.like(target, variable)
        choices = [
            f"{target} = {other}",
            f"{target} = {self.expression(target, variable)}",
            f"{target} -= {other} % 5",
            f"{name} += 1",
            f"np.minimum({target}, {other}, out={target})",
            f"{name}[{name} > 5] = -2",
            f"{name}[[0, -1, 2]] = {name}[[1, 2, 0]]",
            f"np.add.at({name}, [1, 1, -1], 1)",
            f"np.copyto({target}, {other}, where={target} < 0)",
        ]
        selecting = [f"{name}[{name} < 1] += 3", f"{name}[{name} > 2] = {name}[{name} > 2][::-1]"]
        return self.rng.choice(choices + selecting * self.selects)

    def statement(self):
        kind = self.rng.choices(["view", "compute", "write", "read", "delete", "loop", "swap"], [4, 3, 7, 2, 1, 1, 1])[
            0
        ]
        if kind == "view":
            return f"{self.fresh()} = {self.view()}"
        if kind == "compute":
            name = self.array()
            selected = self.selects and self.rng.random() < 0.3
            return f"{self.fresh()} = {f'{name}[{name} > 0]' if selected else self.expression(self.view())}"
        if kind == "read":
            return f"seen.append(read({self.rng.choice([self.view(), self.view() + '.sum()'])}))"
        if kind == "delete":
            return f"del {self.array()}"
        if kind == "loop":
            body = [self.write("k") for _ in range(2)] + [f"seen.append(read({self.array()}.sum()))"]
            return "for k in range(4):\n" + textwrap.indent("\n".join(body[: self.rng.choice([2, 3])]), "    ")
        one, other = self.array(), self.array()
        return self.write() if kind == "write" else f"{one}, {other} = {other}, {one}"


def source(seed, selects=False, length=14):
    """Of `program(a, b, c, d, e, read)`, which returns all that it read and all its arrays."""
    lines = []
    for tries in itertools.count():
        writer = _Writer(seed, selects)
        exec("\n".join(lines), writer.scope)
        writer.rng.seed(f"{seed} {tries}")
        writer.count = 100 * tries
        try:
            while len(lines) < length:
                exec(line := writer.statement(), writer.scope)
                if any(isinstance(each, np.ndarray) and not each.ndim for each in writer.scope.values()):
                    raise ValueError("in a graph, += only rebinds a 0-d tensor")
                lines.append(line)
        except (IndexError, TypeError, ValueError):
            continue
        names = [name for name, each in writer.scope.items() if isinstance(each, np.ndarray)]
        body = "\n".join(["seen = []", *lines, f"return [*seen, {', '.join(names)}]"])
        return f"def program({', '.join(NAMES)}, read):\n{textwrap.indent(body, '    ')}\n"


def program(text):
    exec(text, scope := {"np": np})
    return scope["program"]
