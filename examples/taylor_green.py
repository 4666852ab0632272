"""The Taylor-Green vortex, by a pseudo-spectral Navier-Stokes solver.

boxing run -n 3 examples/taylor_green.py --points 64
"""

import argparse

import boxing.numpy as np

SPACE = (0, 1, 2)


def cross(a, b):
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


class Flow:
    """An incompressible fluid in a periodic cube. A field is a list of its three components' spectra."""

    def __init__(self, points, viscosity):
        self.shape, self.viscosity = (points,) * 3, viscosity
        full, half = np.fft.fftfreq(points, 1 / points), np.fft.rfftfreq(points, 1 / points)
        self.k = np.meshgrid(full, full, half, indexing="ij", sparse=True)

    def in_space(self, field):
        return [np.fft.irfftn(each, self.shape, SPACE) for each in field]

    def curl(self, field):
        return [1j * each for each in cross(self.k, field)]

    def slope(self, u):
        k = self.k
        k2 = k[0] ** 2 + k[1] ** 2 + k[2] ** 2
        # Dropping the top third of the wavenumbers keeps the product free of aliasing.
        kept = (3 * abs(k[0]) < self.shape[0]) & (3 * abs(k[1]) < self.shape[1]) & (3 * k[2] < self.shape[2])
        force = [kept * np.fft.rfftn(each) for each in cross(self.in_space(u), self.in_space(self.curl(u)))]
        pressure = (k[0] * force[0] + k[1] * force[1] + k[2] * force[2]) / np.maximum(k2, 1)
        return [force[i] - k[i] * pressure - self.viscosity * k2 * u[i] for i in SPACE]

    def step(self, u, dt):
        """Heun's third-order Runge-Kutta method."""
        first = self.slope(u)
        second = self.slope([u[i] + dt / 3 * first[i] for i in SPACE])
        third = self.slope([u[i] + 2 * dt / 3 * second[i] for i in SPACE])
        return [u[i] + dt / 4 * (first[i] + 3 * third[i]) for i in SPACE]

    def energy(self, field):
        return sum((each**2).mean() for each in self.in_space(field)) / 2


def vortex(points):
    x, y, z = np.meshgrid(*[np.arange(points) * (2 * np.pi / points)] * 3, indexing="ij", sparse=True)
    u, v = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z)
    return [np.fft.rfftn(each) for each in (u, v, np.zeros_like(u))]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=32, help="along each side (default 32)")
    parser.add_argument("--reynolds", type=float, default=1600, help="default 1600")
    parser.add_argument("--dt", type=float, default=0.01, help="default 0.01")
    parser.add_argument("--steps", type=int, default=10, help="default 10")
    arguments = parser.parse_args()

    flow, u = Flow(arguments.points, 1 / arguments.reynolds), vortex(arguments.points)
    for step in range(1, arguments.steps + 1):
        u = flow.step(u, arguments.dt)
        energy, enstrophy = flow.energy(u), flow.energy(flow.curl(u))
        print(f"time {step * arguments.dt:.3f}  energy {energy:.12f}  enstrophy {enstrophy:.12f}")


if __name__ == "__main__":
    main()
