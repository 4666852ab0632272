"""D2Q9 lattice Boltzmann flow past a cylinder."""

import numpy as np

CX = (0, 0, 1, 1, 1, 0, -1, -1, -1)
CY = (0, 1, 1, 0, -1, -1, -1, 0, 1)
WEIGHTS = (4 / 9, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36)
OPPOSITE = [0, 5, 6, 7, 8, 1, 2, 3, 4]


def run(n, steps):
    y, x = np.mgrid[:n, :n]
    solid = (x - n / 4) ** 2 + (y - n / 2) ** 2 < (n / 8) ** 2
    cx, cy, w = np.array(CX), np.array(CY), np.array(WEIGHTS)
    f = np.ones((n, n, 9)) * w
    f[:, :, 3] += 0.02 * (1 + 0.2 * np.cos(8 * np.pi * y / n))
    for _ in range(steps):
        for i in range(9):
            f[:, :, i] = np.roll(f[:, :, i], (CY[i], CX[i]), axis=(0, 1))
        rho = f.sum(2)
        ux, uy = (f * cx).sum(2) / rho, (f * cy).sum(2) / rho
        cu = ux[..., None] * cx + uy[..., None] * cy
        balance = rho[..., None] * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2)[..., None])
        f = np.where(solid[..., None], f[:, :, OPPOSITE], f - (f - balance) / 0.8)
    return f
