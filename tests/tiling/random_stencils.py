"""Random loops of stencils, with the boundaries, sources and read-outs that such programs have."""

import random

import numpy as np

SHAPES = [(151, 113), (263, 67), (43, 6, 65), (16_501,), (3301, 5)]
ARRAYS = "abc"


def arguments(seed):
    rng, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    dtype = np.float32 if seed % 3 else np.float64
    return [rng.uniform(-1, 1, size).astype(dtype) for size in (shape, shape, shape, shape[-1:], (64,))]


def source(seed):
    rng = random.Random(seed)
    writer = _Writer(rng, SHAPES[seed % len(SHAPES)])
    lines = [writer.stencil(), *[writer.statement() for _ in range(rng.randint(1, 4))]]
    rng.shuffle(lines)
    body = "".join(f"        {line}\n" for line in lines)
    return (
        "def run(a, b, c, row, signal, read):\n    seen = []\n"
        f"    for t in range({rng.randint(12, 20)}):\n{body}"
        "    return a, b, c, signal, *seen\n"
    )


def program(text):
    exec(text, scope := {"np": np})
    return scope["run"]


class _Writer:
    def __init__(self, rng, shape):
        self.rng, self.shape = rng, shape

    def array(self):
        return self.rng.choice(ARRAYS)

    def window(self, margins, shifted):
        shifts = [self.rng.randint(-margin, margin) * shifted for margin in margins]
        return ", ".join(f"{m + s}:{n - m + s}" for n, m, s in zip(self.shape, margins, shifts))

    def factor(self):
        return self.rng.choice(["0.25", "0.125", "(1 / (4 + t))", "signal[t] * 0.25"])

    def stencil(self):
        margins = [self.rng.choice([0, 1, 1, 2]) for _ in self.shape]
        terms = [f"{self.array()}[{self.window(margins, True)}]" for _ in range(self.rng.randint(2, 4))]
        target, assign = f"{self.array()}[{self.window(margins, False)}]", self.rng.choice(["=", "=", "-="])
        return f"{target} {assign} {self.factor()} * ({' + '.join(terms)})"

    def edge(self):
        dim = self.rng.randrange(len(self.shape))
        return [":, " * dim + str(self.rng.choice([0, 1, -1, -2, self.shape[dim] // 3])) for _ in range(2)]

    def statement(self):
        rng, x, y, z = self.rng, self.array(), self.array(), self.array()
        (here, there), dim = self.edge(), rng.randrange(len(self.shape))
        point = ", ".join(str(rng.randrange(length)) for length in self.shape)
        ahead, behind = (", ".join([part] * len(self.shape)) for part in ("2:", ":-2"))
        mode = rng.choice(["constant_values=0.5", "'edge'", "'wrap'"])
        common = [
            self.stencil(),
            self.stencil(),
            f"{x} = 0.5 * {y} - {self.factor()} * np.roll({z}, {rng.choice([-2, -1, 1])}, {dim})",
            f"{x} = np.maximum({y} * row, {z} * 0.5)",
            f"{x}[{here}] = {y}[{there}]",
            f"{x}[{here}] = {x}[{there}]",
            f"{x}[{here}] = {self.factor()}",
            "a, b, c = b, c, a",
            "a, b = b, a",
        ]
        rare = [
            f"{x}[{point}] += {self.factor()}",
            f"signal[t + 32] = {x}[{point}]",
            f"seen.append({x}[{here}].copy())",
            f"{x}[{here}] = 0.5 * {y}[{there}] + 0.25 * {z}[{here}]",
            f"{x} = {y} * 0.5 + {z}[::-1] * 0.25",
            f"{x} = {y} * 0.5 + {z}[{here}][{':, ' * here.count(':')}None] * 0.25",
            f"{x}[::2] = {y}[::2] * 0.5 + 0.125",
            f"{x}[...] = {y}",
            f"{x} -= {y}; {x} *= 0.5",
            f"{x} = np.zeros_like({y}); {x}[1:-1] = {y}[2:] * 0.5",
            f"p = np.pad({y}, 1, {mode}); {x} = 0.5 * (p[{ahead}] + p[{behind}])",
            f"{x} = np.gradient({y}, axis={dim}) * 0.25",
            f"{x} = {y} / (1 + abs({z}).max())",
            f"{x} = {y} - abs({z}).max(-1, keepdims=True) * 0.25",
            f"{x} = np.exp(-{y} * {z}).clip(0, 1)",
            f"{x}[t] = {y}[t + 1]",
            f"seen += [{x} + 1] if t % 7 == 6 else []",
            f"seen += [read({x}[{point}])] if t % 9 == 8 else []",
        ]
        return rng.choice(common if rng.random() < 0.6 else rare)
