"""Simulations, as a physics or biology student writes them."""

import numpy as np


def ising(jit):
    """Metropolis sweeps: scalar loops, random draws and an `if` on data."""

    @jit
    def sweep(spins, beta):
        n = spins.shape[0]
        for _ in range(n * n):
            i = np.random.randint(0, n)
            j = np.random.randint(0, n)
            s = spins[i, j]
            nb = spins[(i + 1) % n, j] + spins[i, (j + 1) % n] + spins[(i - 1) % n, j] + spins[i, (j - 1) % n]
            cost = 2 * s * nb
            if cost < 0 or np.random.rand() < np.exp(-cost * beta):
                s *= -1
            spins[i, j] = s
        return spins

    @jit
    def energy(spins):
        return -np.sum(spins * (np.roll(spins, 1, axis=0) + np.roll(spins, 1, axis=1)))

    def main(seed):
        np.random.seed(seed)
        spins = 2 * np.random.randint(2, size=(16, 16)) - 1
        energies = []
        for temperature in np.linspace(1.5, 3.5, 10):
            sweep(spins, 1.0 / temperature)
            energies.append(energy(spins) / spins.size)
        return spins, energies

    return main


def sir(jit):
    """An epidemic by Euler's method: 100,000 steps on Python floats, appended to lists."""

    @jit
    def simulate(y0, beta, gamma, days, dt=0.001):
        S, I, R = [y0[0]], [y0[1]], [y0[2]]  # noqa: E741
        N = y0.sum()
        for _ in range(int(days / dt)):
            infections = beta * S[-1] * I[-1] / N * dt
            recoveries = gamma * I[-1] * dt
            S.append(S[-1] - infections)
            I.append(I[-1] + infections - recoveries)
            R.append(R[-1] + recoveries)
        return np.array(S), np.array(I), np.array(R)

    def main(seed):
        return simulate(np.array([990.0 - seed, 10.0 + seed, 0.0]), 0.3, 0.1, 100)

    return main


def pendulum(jit):
    """RK4 on an array of two numbers, with a time that is new at every call."""
    g, length, damping = 9.81, 1.0, 0.1

    def deriv(t, y):
        theta, omega = y
        return np.array([omega, -g / length * np.sin(theta) - damping * omega + 0.5 * np.cos(2 * t)])

    @jit
    def rk4_step(f, t, y, h):
        k1 = f(t, y)
        k2 = f(t + h / 2, y + h / 2 * k1)
        k3 = f(t + h / 2, y + h / 2 * k2)
        k4 = f(t + h, y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def main(seed):
        t, h = 0.0, 0.01
        y = np.array([0.5 + 0.01 * seed, 0.0])
        path = [y]
        for _ in range(1000):
            y = rk4_step(deriv, t, y, h)
            t += h
            path.append(y)
        return np.array(path)

    return main


def wave(jit):
    """A drum skin: ten steps a call, with slices assigned in place and buffers swapped."""

    @jit
    def advance(u, u_old, c=0.5, steps=10):
        for _ in range(steps):
            u_new = np.zeros_like(u)
            u_new[1:-1, 1:-1] = (
                2 * u[1:-1, 1:-1]
                - u_old[1:-1, 1:-1]
                + c**2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
            )
            u_new[0, :] = u_new[-1, :] = 0
            u_new[:, 0] = u_new[:, -1] = 0
            u_old, u = u, u_new
        return u, u_old

    def main(seed):
        X, Y = np.meshgrid(np.linspace(-1, 1, 200), np.linspace(-1, 1, 200))
        u = np.exp(-(30 + seed) * (X**2 + Y**2))
        u_old = u.copy()
        for _ in range(10):
            u, u_old = advance(u, u_old)
        return u

    return main


def heat_rod(jit):
    """The heat equation element by element, as a first course in numerics has it."""

    @jit
    def solve(T, alpha, dx, dt, nt):
        T = T.copy()
        for _ in range(nt):
            Tn = T.copy()
            for i in range(1, len(T) - 1):
                T[i] = Tn[i] + alpha * dt / dx**2 * (Tn[i + 1] - 2 * Tn[i] + Tn[i - 1])
        return T

    def main(seed):
        T = np.zeros(41)
        T[0] = 100.0 + seed
        return solve(T, 1.22e-3, 1 / 40, 0.1, 50)

    return main


def particles(jit):
    """Gravity between 100 bodies by leapfrog, updating the arguments in place."""
    G, softening = 1.0, 0.1

    def acceleration(pos, mass):
        d = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
        r = np.sqrt(np.sum(d**2, axis=2) + softening**2)
        np.fill_diagonal(r, np.inf)
        return G * np.sum(d * (mass / r**3)[:, :, np.newaxis], axis=1)

    @jit
    def step(pos, vel, mass, dt):
        vel += acceleration(pos, mass) * dt / 2
        pos += vel * dt
        vel += acceleration(pos, mass) * dt / 2
        outside = np.abs(pos) > 3
        vel[outside] *= -1
        return 0.5 * np.sum(mass * np.linalg.norm(vel, axis=1) ** 2)

    def main(seed):
        rng = np.random.default_rng(seed)
        pos, vel, mass = rng.normal(size=(100, 3)), rng.normal(size=(100, 3)), np.ones(100) / 5
        kinetic = [step(pos, vel, mass, 0.01) for _ in range(20)]
        return pos, vel, kinetic

    return main


def schrodinger(jit):
    """A wave packet by the split-step method: complex numbers and FFTs."""
    n, dt = 512, 0.005
    x = np.linspace(-20, 20, n, endpoint=False)
    k = 2 * np.pi * np.fft.fftfreq(n, x[1] - x[0])
    V = np.where(np.abs(x) < 0.5, 4.0, 0.0)

    @jit
    def step(psi):
        psi = psi * np.exp(-0.5j * V * dt)
        psi = np.fft.ifft(np.exp(-0.5j * k**2 * dt) * np.fft.fft(psi))
        return psi * np.exp(-0.5j * V * dt)

    @jit
    def transmitted(psi):
        density = np.abs(psi) ** 2
        return density[x > 0].sum() / density.sum()

    def main(seed):
        psi = np.exp(-((x + 3) ** 2) + (3 + 0.1 * seed) * 1j * x)
        history = []
        for _ in range(200):
            psi = step(psi)
            history.append(transmitted(psi))
        return psi, history

    return main


def random_walk(jit):
    """Share prices by Monte Carlo: the function draws its own numbers."""

    @jit
    def prices(rng, s0, mu, sigma, days, paths):
        dt = 1 / 252
        shocks = rng.normal(0, np.sqrt(dt), size=(days, paths))
        s = s0 * np.exp(np.cumsum((mu - sigma**2 / 2) * dt + sigma * shocks, axis=0))
        drawdown = 1 - s / np.maximum.accumulate(s, axis=0)
        return s[-1].mean(), np.percentile(s[-1], [5, 95]), drawdown.max(axis=0).mean()

    def main(seed):
        rng = np.random.default_rng(seed)
        return [prices(rng, 100, 0.05, sigma, 252, 1000) for sigma in (0.1, 0.2, 0.3)]

    return main
