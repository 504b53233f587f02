"""Classes that keep their state in attributes."""

# ruff: noqa: B905, RUF007
import numpy as np


def kalman(jit):
    """A tracker with 4 x 4 matrices, whose methods rebind its attributes."""

    class KalmanFilter:
        def __init__(self, dt):
            self.F = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
            self.H = np.array([[1.0, 0, 0, 0], [0, 1.0, 0, 0]])
            self.Q, self.R = 0.01 * np.eye(4), 0.5 * np.eye(2)
            self.x, self.P = np.zeros(4), np.eye(4)

        @jit
        def predict(self):
            self.x = self.F @ self.x
            self.P = self.F @ self.P @ self.F.T + self.Q

        @jit
        def update(self, z):
            S = self.H @ self.P @ self.H.T + self.R
            K = self.P @ self.H.T @ np.linalg.inv(S)
            self.x = self.x + K @ (z - self.H @ self.x)
            self.P = (np.eye(4) - K @ self.H) @ self.P
            return self.x[:2]

    def main(seed):
        rng = np.random.default_rng(seed)
        measurements = np.outer(np.arange(300), [0.1, 0.05]) + rng.normal(0, 0.7, (300, 2))
        tracker = KalmanFilter(0.1)
        track = []
        for z in measurements:
            tracker.predict()
            track.append(tracker.update(z))
        return np.array(track), tracker.P

    return main


def small_net(jit):
    """Backpropagation by hand, with a rate that decays before every step."""

    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    class Network:
        def __init__(self, sizes):
            self.weights = [np.random.randn(a, b) / np.sqrt(a) for a, b in zip(sizes[:-1], sizes[1:])]
            self.biases = [np.zeros(b) for b in sizes[1:]]
            self.lr = 0.5

        @jit
        def forward(self, X):
            activations = [X]
            for W, b in zip(self.weights, self.biases):
                activations.append(sigmoid(activations[-1] @ W + b))
            return activations

        @jit
        def train(self, X, y):
            activations = self.forward(X)
            delta = activations[-1] - y
            for layer in reversed(range(len(self.weights))):
                a = activations[layer]
                dW, db = a.T @ delta / len(X), delta.mean(axis=0)
                delta = delta @ self.weights[layer].T * a * (1 - a)
                self.weights[layer] -= self.lr * dW
                self.biases[layer] -= self.lr * db
            return np.mean((activations[-1] - y) ** 2)

    def main(seed):
        np.random.seed(seed)
        X = np.random.randn(500, 8)
        y = (X[:, :1] * X[:, 1:2] > 0).astype(float)
        net = Network([8, 32, 1])
        losses = []
        for _ in range(10):
            for start in range(0, len(X), 32):
                net.lr *= 0.999
                losses.append(net.train(X[start : start + 32], y[start : start + 32]))
        return losses, net.forward(X)[-1]

    return main
