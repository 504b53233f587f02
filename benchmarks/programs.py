"""The programs of both tables: plain NumPy, run unchanged by NumPy and by `assay.jit`."""

import math

import numpy as np

Array = np.ndarray


def exp(x: Array) -> Array:
    return np.exp(x)


def gelu(x: Array) -> Array:
    # Not x**3: NumPy would call pow, which makes it an easier peer than it need be.
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def haversine(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Array:
    a = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(a))


def softmax(x: Array) -> Array:
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x: Array, scale: Array, shift: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * scale + shift


def nbody(position: Array, mass: Array) -> Array:
    offset = position[None, :, :] - position[:, None, :]
    squared = (offset * offset).sum(axis=-1) + 0.01
    pull = mass[None, :] / (squared * np.sqrt(squared))
    return (offset * pull[:, :, None]).sum(axis=1)


def stencil(a: Array) -> Array:
    for _ in range(4):
        a = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
    return a


def nearest(points: Array, centres: Array) -> Array:
    return np.min(((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1), axis=1)


def matmul(a: Array, b: Array) -> Array:
    return a @ b


def matvec(a: Array, x: Array) -> Array:
    return (a @ x) @ a


def mlp(x: Array, w1: Array, s: Array, b: Array, w2: Array) -> Array:
    return gelu(x @ w1 * s + b) @ w2


def attention(q: Array, k: Array, v: Array) -> Array:
    return softmax(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])) @ v


def tiny(x: Array, y: Array) -> Array:
    return x * y + 1


def standardize(x: Array) -> Array:
    return (x - x.mean(axis=0)) / np.std(x, axis=0)


def unit_vectors(v: Array) -> Array:
    return v / np.linalg.norm(v, axis=1, keepdims=True)


def cross_entropy(logits: Array, targets: Array) -> Array:
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -(targets * log_p).sum(axis=1)


def rms_error(predicted: Array, observed: Array) -> Array:
    return np.sqrt(np.mean((predicted - observed) ** 2))


def symmetrize(a: Array) -> Array:
    return 0.5 * (a + a.T)


def integral_image(image: Array) -> Array:
    return np.cumsum(np.cumsum(image, axis=0), axis=1)


def heat_step(u: Array) -> Array:
    new = u.copy()
    new[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return new


def dense_relu(x: Array, w: Array, b: Array) -> Array:
    return np.maximum(x @ w.T + b, 0)


def weight_gradient(x: Array, error: Array) -> Array:
    return x.T @ error / len(x)


def palette_index(pixels: Array, palette: Array) -> Array:
    return ((pixels[:, None, :] - palette) ** 2).sum(axis=2).argmin(axis=1)
