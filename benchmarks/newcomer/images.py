"""Image filters, as an imaging course sets them."""

import numpy as np


def edges(jit):
    """Grey, blur, Sobel and threshold on a photograph of bytes."""

    def convolve(image, kernel):
        kh, kw = kernel.shape
        padded = np.pad(image, ((kh // 2, kh // 2), (kw // 2, kw // 2)), mode="reflect")
        out = np.zeros(image.shape)
        for i in range(kh):
            for j in range(kw):
                out += kernel[i, j] * padded[i : i + image.shape[0], j : j + image.shape[1]]
        return out

    @jit
    def detect(rgb, sigma=1.0):
        grey = np.dot(rgb[..., :3], [0.299, 0.587, 0.114])
        ax = np.arange(-2, 3)
        gauss = np.exp(-(ax[:, None] ** 2 + ax[None, :] ** 2) / (2 * sigma**2))
        smooth = convolve(grey, gauss / gauss.sum())
        sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
        gx, gy = convolve(smooth, sobel), convolve(smooth, sobel.T)
        magnitude = np.hypot(gx, gy)
        magnitude *= 255.0 / magnitude.max()
        magnitude[magnitude < 40] = 0
        return magnitude, np.degrees(np.arctan2(gy, gx + 1e-3))

    def main(seed):
        return detect(np.random.default_rng(seed).integers(0, 256, (480, 640, 3), dtype=np.uint8))

    return main


def median_filter(jit):
    """A loop over the pixels, then equalisation of the histogram."""

    @jit
    def denoise(image, size=3):
        r = size // 2
        padded = np.pad(image, r, mode="edge")
        out = np.empty_like(image)
        for y in range(image.shape[0]):
            for x in range(image.shape[1]):
                out[y, x] = np.median(padded[y : y + size, x : x + size])
        return out

    @jit
    def equalise(image):
        hist, bins = np.histogram(image.flatten(), 256, [0, 256])
        cdf = hist.cumsum()
        cdf = 255 * cdf / cdf[-1]
        return np.interp(image.flatten(), bins[:-1], cdf).reshape(image.shape).astype(np.uint8)

    def main(seed):
        return equalise(denoise(np.random.default_rng(seed).integers(60, 180, (48, 48), dtype=np.uint8)))

    return main


def mandelbrot(jit):
    """Complex numbers under a shrinking mask, with no array among the arguments."""

    @jit
    def render(cx, cy, width, n=200, max_iter=40):
        x = np.linspace(cx - width / 2, cx + width / 2, n)
        y = np.linspace(cy - width / 2, cy + width / 2, n)
        c = x[np.newaxis, :] + 1j * y[:, np.newaxis]
        z = np.zeros_like(c)
        counts = np.zeros(c.shape, dtype=int)
        for i in range(max_iter):
            mask = np.abs(z) <= 2
            z[mask] = z[mask] ** 2 + c[mask]
            counts[mask] = i
        return counts

    def main(seed):
        return [render(-0.75, 0.1, 3 / (zoom + 0.1 * seed)) for zoom in (1, 2, 4)]

    return main


def life(jit):
    """Conway's game on a small board, which stops when nothing changes."""

    @jit
    def step(board):
        neighbours = sum(
            np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i != 0 or j != 0)
        )
        return ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(int)

    @jit
    def settled(a, b):
        if np.array_equal(a, b):
            return True
        return a.sum() == 0

    def main(seed):
        board = np.random.default_rng(seed).choice([0, 1], size=(50, 50), p=[0.7, 0.3])
        for generation in range(200):  # noqa: B007
            board, before = step(board), board
            if settled(board, before):
                break
        return board, generation

    return main
