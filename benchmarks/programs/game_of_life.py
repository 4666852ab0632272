"""Conway's Life on a torus."""

import numpy as np


def run(n, steps):
    board = np.random.default_rng(6).integers(0, 2, (n, n), dtype=np.uint8)
    for _ in range(steps):
        around = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board = ((around == 3) | ((board == 1) & (around == 2))).astype(np.uint8)
    return board
