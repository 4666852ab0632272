"""The programs of benchmarks/programs, ported to JAX by hand. Each is jitted whole, with its loops as JAX's own."""

import jax
import jax.numpy as jnp
from jax.lax import fori_loop, scan, while_loop

from benchmarks.programs.lattice_boltzmann import CX, CY, OPPOSITE, WEIGHTS

jax.config.update("jax_enable_x64", True)
INNER = jnp.s_[1:-1, 1:-1]


# `turn` is the number of draws that the NumPy program has made before this one.
def normal(key, turn, shape):
    return jax.random.normal(jax.random.fold_in(key, turn), shape)


def uniform(key, turn, shape, low=0.0, high=1.0):
    return jax.random.uniform(jax.random.fold_in(key, turn), shape, minval=low, maxval=high)


def integers(key, turn, shape, low, high, dtype=int):
    return jax.random.randint(jax.random.fold_in(key, turn), shape, low, high, dtype)


def black_scholes(key, n, steps):
    def normal_cdf(x):
        k = 1 / (1 + 0.2316419 * jnp.abs(x))
        series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
        tail = jnp.exp(-x * x / 2) / jnp.sqrt(2 * jnp.pi) * series
        return jnp.where(x < 0, tail, 1 - tail)

    def step(_, day):
        t = (steps - day) / 365
        d1 = (jnp.log(spot / strike) + (rate + volatility**2 / 2) * t) / (volatility * jnp.sqrt(t))
        d2 = d1 - volatility * jnp.sqrt(t)
        call = spot * normal_cdf(d1) - strike * jnp.exp(-rate * t) * normal_cdf(d2)
        return call, call.mean()

    spot, strike, rate, volatility = uniform(key, 0, (n,), 50, 70), uniform(key, 1, (n,), 55, 65), 0.08, 0.3
    return scan(step, jnp.zeros(n), jnp.arange(steps))


def burgers(key, n, steps):
    def slope(u):
        left, right = jnp.roll(u, 1), jnp.roll(u, -1)
        return -u * (right - left) / (2 * dx) + nu * (right - 2 * u + left) / dx**2

    def step(_, u):
        k1 = slope(u)
        k2 = slope(u + dt / 2 * k1)
        k3 = slope(u + dt / 2 * k2)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + dt * k3))

    dx = nu = 2 * jnp.pi / n
    dt = 0.2 * dx
    return fori_loop(0, steps, step, jnp.sin(jnp.arange(n) * dx))


def cavity(key, n, steps):
    def advanced(f, u, v):
        c = f[INNER]
        carried = u[INNER] * (c - f[1:-1, :-2]) + v[INNER] * (c - f[:-2, 1:-1])
        spread = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * c
        return c - dt / h * carried + nu * dt / h**2 * spread

    def step(_, state):
        def sweep(_, p):
            p = p.at[INNER].set(0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - h * h * b))
            p = p.at[:, -1].set(p[:, -2])
            p = p.at[0].set(p[1])
            return p.at[:, 0].set(p[:, 1]).at[-1].set(0)

        un, vn, p = state
        b = (un[1:-1, 2:] - un[1:-1, :-2] + vn[2:, 1:-1] - vn[:-2, 1:-1]) / (2 * h * dt)
        p = fori_loop(0, 10, sweep, p)
        u = un.at[INNER].set(advanced(un, un, vn) - dt / (2 * h) * (p[1:-1, 2:] - p[1:-1, :-2]))
        v = vn.at[INNER].set(advanced(vn, un, vn) - dt / (2 * h) * (p[2:, 1:-1] - p[:-2, 1:-1]))
        return u.at[0].set(0).at[:, 0].set(0).at[:, -1].set(0).at[-1].set(1), v.at[0].set(0).at[-1].set(0), p

    h, nu = 2 / (n - 1), 0.1
    dt = h * h
    return fori_loop(0, steps, step, (jnp.zeros((n, n)),) * 3)


def conjugate_gradients(key, n, steps):
    def step(state):
        count, u, r, p, rho = state
        around = jnp.pad(p, 1)
        q = 4.0 * p - around[:-2, 1:-1] - around[2:, 1:-1] - around[1:-1, :-2] - around[1:-1, 2:]
        alpha = rho / jnp.sum(p * q)
        u, r = u + alpha * p, r - alpha * q
        new = jnp.sum(r * r)
        return count + 1, u, r, r + (new / rho) * p, new

    x = jnp.linspace(0, 1, n)
    b = jnp.exp(-40 * ((x[:, None] - 0.3) ** 2 + (x - 0.6) ** 2))
    start = 0, jnp.zeros_like(b), b, b, jnp.sum(b * b)
    return while_loop(lambda state: (state[0] < steps) & (jnp.sqrt(state[4]) >= 1e-60), step, start)[1]


def fdtd(key, n, steps):
    def step(t, fields):
        ex, ey, hz = fields
        ey = ey.at[0].set(jnp.sin(0.1 * t))
        ey = ey.at[1:].set(ey[1:] - 0.5 * (hz[1:] - hz[:-1]))
        ex = ex.at[:, 1:].set(ex[:, 1:] - 0.5 * (hz[:, 1:] - hz[:, :-1]))
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        return ex, ey, hz.at[:-1, :-1].set(hz[:-1, :-1] - 0.7 * curl)

    return fori_loop(0, steps, step, (jnp.zeros((n, n)),) * 3)[2]


def floyd_warshall(key, n, steps):
    i, j = jnp.indices((n, n))
    path = jnp.where(((i + j) % 13 == 0) | ((i + j) % 7 == 0), 999, i * j % 7 + 1).astype(jnp.int32)
    return fori_loop(0, steps, lambda k, path: jnp.minimum(path, path[:, k % n, None] + path[k % n]), path)


def game_of_life(key, n, steps):
    def step(_, board):
        around = sum(jnp.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        return ((around == 3) | ((board == 1) & (around == 2))).astype(jnp.uint8)

    return fori_loop(0, steps, step, integers(key, 0, (n, n), 0, 2, jnp.uint8))


def gray_scott(key, n, steps):
    def laplacian(inner):
        a = jnp.pad(inner, 1, "wrap")
        return a[:-2, 1:-1] + a[1:-1, :-2] - 4 * inner + a[1:-1, 2:] + a[2:, 1:-1]

    def step(_, state):
        u, v = state
        reaction = u * v * v
        return u + (0.16 * laplacian(u) - reaction + 0.06 * (1 - u)), v + (0.08 * laplacian(v) + reaction - 0.122 * v)

    patch = jnp.s_[n // 4 : n // 2, n // 4 : n // 2]
    return fori_loop(0, steps, step, (jnp.ones((n, n)).at[patch].set(0.5), jnp.zeros((n, n)).at[patch].set(0.25)))


def heat3d(key, n, steps):
    def step(_, a):
        centre = a[1:-1, 1:-1, 1:-1]
        spread = (
            (a[2:, 1:-1, 1:-1] - 2 * centre + a[:-2, 1:-1, 1:-1])
            + (a[1:-1, 2:, 1:-1] - 2 * centre + a[1:-1, :-2, 1:-1])
            + (a[1:-1, 1:-1, 2:] - 2 * centre + a[1:-1, 1:-1, :-2])
        )
        return a.at[1:-1, 1:-1, 1:-1].set(centre + 0.125 * spread)

    i, j, k = jnp.indices((n, n, n), float)
    return fori_loop(0, steps, step, (i * j + (n - k)) * 10 / n)


def ising(key, n, steps):
    def step(t, spins):
        field = jnp.roll(spins, 1, 0) + jnp.roll(spins, -1, 0) + jnp.roll(spins, 1, 1) + jnp.roll(spins, -1, 1)
        flips = (uniform(key, 1 + t, (n, n)) < jnp.exp(-0.88 * spins * field)) & (colour == t % 2)
        return jnp.where(flips, -spins, spins)

    colour = jnp.indices((n, n)).sum(axis=0) % 2
    return fori_loop(0, steps, step, 2 * integers(key, 0, (n, n), 0, 2) - 1)


def jacobi(key, n, steps):
    def step(state):
        count, u, _ = state
        new = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return count + 1, u.at[INNER].set(new), jnp.abs(new - u[INNER]).max()

    start = 0, jnp.zeros((n, n)).at[0].set(1.0), jnp.inf
    return while_loop(lambda state: (state[0] < steps) & (state[2] >= 1e-9), step, start)[1]


def kmeans(key, n, steps):
    def step(_, state):
        labels = ((points[:, None, :] - state[0][None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        return jax.ops.segment_sum(points, labels, k) / jnp.bincount(labels, length=k)[:, None], labels

    k, points = 5, normal(key, 0, (n, 8)) + integers(key, 1, (n, 1), 0, 3)
    return fori_loop(0, steps, step, (points[:k], jnp.zeros(n, int)))


def langevin(key, n, steps):
    def step(t, x):
        temperature, dt = 1 / (1 + 0.01 * t), 0.01
        return x + ((x - x * x * x) * dt + jnp.sqrt(2 * temperature * dt) * normal(key, t, (n,)))

    return fori_loop(0, steps, step, jnp.zeros(n))


def lattice_boltzmann(key, n, steps):
    def step(_, f):
        f = jnp.stack([jnp.roll(f[:, :, i], (CY[i], CX[i]), axis=(0, 1)) for i in range(9)], 2)
        rho = f.sum(2)
        ux, uy = (f * cx).sum(2) / rho, (f * cy).sum(2) / rho
        cu = ux[..., None] * cx + uy[..., None] * cy
        balance = rho[..., None] * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2)[..., None])
        return jnp.where(solid[..., None], f[:, :, OPPOSITE], f - (f - balance) / 0.8)

    y, x = jnp.indices((n, n))
    solid = (x - n / 4) ** 2 + (y - n / 2) ** 2 < (n / 8) ** 2
    cx, cy, w = jnp.array(CX), jnp.array(CY), jnp.array(WEIGHTS)
    f = (jnp.ones((n, n, 9)) * w).at[:, :, 3].add(0.02 * (1 + 0.2 * jnp.cos(8 * jnp.pi * y / n)))
    return fori_loop(0, steps, step, f)


def logistic_regression(key, n, steps):
    def step(t, state):
        w, bias = state
        error, rate = 1 / (1 + jnp.exp(-(x @ w + bias))) - y, 1 / jnp.sqrt(1.0 + t)
        return w - rate * (error @ x) / n, bias - rate * error.mean()

    x = normal(key, 0, (n, 32))
    y = (x @ jnp.linspace(-1, 1, 32) + normal(key, 1, (n,)) > 0).astype(float)
    return fori_loop(0, steps, step, (jnp.zeros(32), 0.0))


def mandelbrot(key, n, steps):
    def step(t, state):
        z, escape = state
        inside = jnp.abs(z) < 2
        return jnp.where(inside, z**2 + c, z), jnp.where(inside, t, escape)

    c = jnp.linspace(-2, 0.75, n) + 1j * jnp.linspace(-1.25, 1.25, n)[:, None]
    return fori_loop(0, steps, step, (jnp.zeros_like(c), jnp.zeros(c.shape, int)))[1]


def matrix_factorisation(key, n, steps):
    def step(_, state):
        w, h = state
        h *= (w.T @ v) / (w.T @ w @ h + 1e-9)
        return w * ((v @ h.T) / (w @ (h @ h.T) + 1e-9)), h

    v = uniform(key, 0, (n, 64))
    return fori_loop(0, steps, step, (uniform(key, 1, (n, 8)), uniform(key, 2, (8, 64))))


def nbody(key, n, steps):
    def acceleration(pos):
        x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
        dx, dy, dz = x.T - x, y.T - y, z.T - z
        squares = dx**2 + dy**2 + dz**2
        inverse = jnp.where(squares > 0, (squares + 0.01) ** -1.5, squares)
        return jnp.hstack([(dx * inverse) @ mass, (dy * inverse) @ mass, (dz * inverse) @ mass])

    def step(_, state):
        pos, vel, acc = state
        vel += acc * dt / 2
        pos += vel * dt
        acc = acceleration(pos)
        return pos, vel + acc * dt / 2, acc

    pos, vel, mass, dt = normal(key, 0, (n, 3)), normal(key, 1, (n, 3)), jnp.ones((n, 1)) / n, 0.001
    return fori_loop(0, steps, step, (pos, vel, acceleration(pos)))[:2]


def particle_in_cell(key, n, steps):
    def step(_, state):
        x, v = state
        left = jnp.floor(x / dx).astype(int) % cells
        right, share = (left + 1) % cells, x / dx - jnp.floor(x / dx)
        density = jnp.bincount(left, 1 - share, length=cells) + jnp.bincount(right, share, length=cells)
        field = jnp.cumsum(density * cells / n - 1) * dx
        field -= field.mean()
        v += dt * ((1 - share) * field[left] + share * field[right])
        return jnp.mod(x + v * dt, length), v

    cells, length, dt = 64, 50.0, 0.05
    x, dx = uniform(key, 0, (n,)) * length, length / cells
    v = jnp.where(jnp.arange(n) % 2 == 0, 3.0, -3.0) * (1 + 0.1 * jnp.sin(2 * jnp.pi * x / length))
    return fori_loop(0, steps, step, (x, v))


def power_iteration(key, n, steps):
    def step(_, state):
        w = (a @ state[0]) @ a
        length = jnp.linalg.norm(w)
        return w / length, length

    i, j = jnp.indices((n, n), float)
    a = 1 / ((i + j) * (i + j + 1) / 2 + i + 1)
    v, length = fori_loop(0, steps, step, (jnp.ones(n), 0.0))
    return v, jnp.sqrt(length)


def shallow_water(key, n, steps):
    def step(_, state):
        h, u, v = state
        dt = 0.3 * dx / jnp.sqrt(9.81 * h.max())
        u = u.at[1:-1].set(u[1:-1] - 9.81 * dt / dx * jnp.diff(h, axis=0))
        v = v.at[:, 1:-1].set(v[:, 1:-1] - 9.81 * dt / dx * jnp.diff(h, axis=1))
        return h - dt / dx * (jnp.diff(u, axis=0) + jnp.diff(v, axis=1)), u, v

    x, y = jnp.meshgrid(jnp.linspace(-1, 1, n), jnp.linspace(-1, 1, n), indexing="ij")
    h, dx = 1 + 0.1 * jnp.exp(-50 * (x**2 + y**2)), 2 / n
    return fori_loop(0, steps, step, (h, jnp.zeros((n + 1, n)), jnp.zeros((n, n + 1))))[0]


def wave(key, n, steps):
    def step(state, t):
        before, now = state
        spread = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[INNER]
        after = 2 * now - before + jnp.pad(speed[INNER] * spread, 1)
        after = after.at[n // 3, n // 2].add(jnp.sin(0.3 * t).astype(jnp.float32))
        return (now, after), after[n // 3 + 2, n // 2].astype(float)

    speed = jnp.full((n, n), 0.2, jnp.float32).at[n // 2 :].set(0.35)
    (_, now), heard = scan(step, (jnp.zeros((n, n), jnp.float32),) * 2, jnp.arange(steps))
    return now, heard
