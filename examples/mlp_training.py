"""Trains a small network to tell three spirals apart. Each epoch is one native call."""

import itertools
import sys
import time
from typing import NamedTuple

import numpy as np

import assay

CLASSES, POINTS, BATCH, EPOCHS = 3, 3072, 128, 60
RATE, MOMENTUM = 0.1, 0.9
WANTED_ACCURACY = 0.95


class Layer(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray


Network = list[Layer]


def spirals(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels, radius = rng.integers(CLASSES, size=POINTS), rng.uniform(0.1, 1, POINTS)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + rng.normal(0, 0.2, POINTS)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype(np.float32), labels


def new_network(rng: np.random.Generator, widths: list[int]) -> Network:
    return [
        Layer(rng.normal(0, (2 / n) ** 0.5, (n, m)).astype(np.float32), np.zeros(m, np.float32))
        for n, m in itertools.pairwise(widths)
    ]


def scores(network: Network, x: np.ndarray) -> np.ndarray:
    for layer in network[:-1]:
        x = np.maximum(x @ layer.weights + layer.bias, 0)
    return x @ network[-1].weights + network[-1].bias


def cross_entropy(network: Network, x: np.ndarray, labels: np.ndarray) -> np.floating:
    z = scores(network, x)
    z = z - z.max(1, keepdims=True)
    return np.mean(np.log(np.exp(z).sum(1)) - z[np.arange(len(z)), labels])


@assay.jit(strict=True)  # strict: raise rather than fall back to NumPy
def train_epoch(network: Network, speeds: Network, points: np.ndarray, labels: np.ndarray) -> np.floating:
    """Updates the network and the speeds in place, and gives the mean loss."""

    def step(_: None, batch: tuple[np.ndarray, np.ndarray]) -> tuple[None, np.floating]:
        loss, gradients = assay.value_and_grad(cross_entropy)(network, *batch)
        for layer in zip(network, speeds, gradients, strict=True):
            for array, speed, gradient in zip(*layer, strict=True):
                speed[...] = MOMENTUM * speed + gradient
                array -= RATE * speed
        return None, loss

    _, losses = assay.scan(step, None, (points.reshape(-1, BATCH, 2), labels.reshape(-1, BATCH)))
    return losses.mean()


def main() -> None:
    rng = np.random.default_rng(0)
    points, labels = spirals(rng)
    network = new_network(rng, [2, 64, 64, CLASSES])
    speeds = [Layer(*map(np.zeros_like, layer)) for layer in network]

    for epoch in range(EPOCHS):
        start = time.perf_counter()
        order = rng.permutation(POINTS)
        loss = train_epoch(network, speeds, points[order], labels[order])
        if epoch % 10 == 0 or epoch == EPOCHS - 1:
            print(f"epoch {epoch:2}: loss {loss:.4f}, {(time.perf_counter() - start) * 1e3:.1f} ms")

    points, labels = spirals(rng)
    accuracy = np.mean(scores(network, points).argmax(1) == labels)
    print(f"Accuracy on new points: {accuracy:.1%}")
    if not accuracy >= WANTED_ACCURACY:
        sys.exit(f"The accuracy is below {WANTED_ACCURACY:.0%}.")


if __name__ == "__main__":
    main()
