"""Statistics and signals, as they are done in a lab's notebook."""

import numpy as np


def bootstrap(jit):
    """A confidence interval from 1,000 resamples, drawn one at a time."""

    @jit
    def interval(data, statistic=np.mean, resamples=1000, alpha=0.05):
        stats = []
        for _ in range(resamples):
            sample = np.random.choice(data, size=len(data), replace=True)
            stats.append(statistic(sample))
        low, high = np.percentile(stats, [100 * alpha / 2, 100 * (1 - alpha / 2)])
        return low, high

    def main(seed):
        np.random.seed(seed)
        return interval(np.random.exponential(2.0, 200))

    return main


def regression(jit):
    """Least squares with standard errors on 50 points: nearly all of it is `linalg`."""

    @jit
    def ols(x, y):
        X = np.column_stack([np.ones(len(x)), x, x**2])
        beta, *_ = np.linalg.lstsq(X, y, rcond=None)
        residuals = y - X @ beta
        sigma2 = residuals @ residuals / (len(y) - X.shape[1])
        errors = np.sqrt(np.diag(sigma2 * np.linalg.inv(X.T @ X)))
        return {"beta": beta, "errors": errors, "r2": 1 - residuals.var() / y.var()}

    @jit
    def trend(x, y):
        return np.polyfit(x, y, 1)

    def main(seed):
        rng = np.random.default_rng(seed)
        x = np.linspace(0, 10, 50)
        fits = []
        for _ in range(100):
            y = 1 + 2 * x - 0.3 * x**2 + rng.normal(size=50)
            fits.append((ols(x, y), trend(x, y)))
        return fits

    return main


def moving_windows(jit):
    """A long series is resampled, smoothed and correlated with itself."""

    @jit
    def resample(t, values, grid):
        return np.interp(grid, t, values)

    @jit
    def bands(series, window=50):
        mean = np.convolve(series, np.ones(window) / window, mode="valid")
        std = np.lib.stride_tricks.sliding_window_view(series, window).std(axis=1)
        return mean - 2 * std, mean + 2 * std

    @jit
    def autocorrelation(series):
        series = series - series.mean()
        full = np.correlate(series, series, mode="full")
        return full[len(series) - 1 :] / full[len(series) - 1]

    def main(seed):
        rng = np.random.default_rng(seed)
        t = np.cumsum(rng.uniform(0.5, 1.5, 20_000))
        series = resample(t, np.cumsum(rng.normal(size=t.size)), np.linspace(t[0], t[-1], 200_000))
        return bands(series[::10]), autocorrelation(series[:5000])

    return main


def groups(jit):
    """A summary of each of many samples, no two of which have the same size."""

    @jit
    def summarise(values):
        z = (values - np.nanmean(values)) / np.nanstd(values)
        clean = values[np.abs(z) < 3]
        counts, _ = np.histogram(clean, bins=10)
        return clean.mean(), np.median(clean), clean.std(ddof=1), counts

    @jit
    def skewness(values):
        d = values - values.mean()
        return (d**3).mean() / (d**2).mean() ** 1.5

    def main(seed):
        rng = np.random.default_rng(seed)
        rows = []
        for _ in range(100):
            values = rng.lognormal(size=rng.integers(20, 5000))
            skew = skewness(values)
            values[rng.integers(len(values))] = np.nan
            rows.append((summarise(values), skew))
        return rows

    return main


def pca(jit):
    """An analysis that a script calls once, with a print in it."""

    @jit
    def components(data, keep=0.9):
        centred = (data - data.mean(axis=0)) / data.std(axis=0)
        values, vectors = np.linalg.eigh(np.cov(centred, rowvar=False))
        order = np.argsort(values)[::-1]
        values, vectors = values[order], vectors[:, order]
        explained = np.cumsum(values) / values.sum()
        k = np.argmax(explained >= keep) + 1
        print(f"{k} components explain {explained[k - 1]:.1%} of the variance")
        return np.abs(centred @ vectors[:, :k])

    def main(seed):
        rng = np.random.default_rng(seed)
        return components(rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 30)) + rng.normal(size=(2000, 30)))

    return main


def newton(jit):
    """Kepler's equation for one number at a time, iterated until it converges."""

    @jit
    def residual(E, e, M):
        return E - e * np.sin(E) - M

    @jit
    def anomaly(M, e, tol=1e-12):
        E = M
        while abs(residual(E, e, M)) > tol:
            E = E - residual(E, e, M) / (1 - e * np.cos(E))
        return E

    def main(seed):
        return [anomaly(M, 0.3 + 0.001 * seed) for M in np.linspace(0, 2 * np.pi, 500)]

    return main
