"""A C function as a step of a compiled program, checked against NumPy and trained through with `grad`.

The op is a leaky integrator along each row, y[t] = decay * y[t - 1] + x[t], which NumPy can only loop over.
"""

import numpy as np

import assay

SOURCE = """
#include <stdint.h>

int integrate(void **buffers, const int64_t *sizes, void *stream) {
    const float *x = buffers[0], decay = *(const float *)buffers[1];
    float *y = buffers[2];
    const int64_t rows = sizes[0], length = sizes[1];  /* decay is 0-d, so y's shape comes next */
    for (int64_t row = 0; row < rows; row++) {
        float state = 0;
        for (int64_t t = 0; t < length; t++)
            y[row * length + t] = state = decay * state + x[row * length + t];
    }
    return 0;
}
"""


def reference(x, decay):
    y = x.copy()
    for t in range(1, x.shape[1]):
        y[:, t] += decay * y[:, t - 1]
    return y


def result(x, decay):
    # C can't see dtypes or ranks, so this is the place to insist on them.
    if x.ndim != 2 or (x.dtype, decay.dtype) != (np.float32, np.float32):
        raise TypeError("integrate takes a float32 matrix and a float32 scalar")
    return x.shape, x.dtype


def gradient(g, x, decay):
    back = integrate(g[:, ::-1], decay)[:, ::-1]
    return back, (back[:, 1:] * integrate(x, decay)[:, :-1]).sum()


library = assay.native.build(SOURCE, name="integrate", language="c")
integrate = assay.custom_op(library, "integrate", result=result, gradient=gradient, reference=reference)


def loss(decay, x, wanted):
    return np.mean((np.tanh(integrate(x, decay)) - wanted) ** 2)


@assay.jit(strict=True)
def step(decay, x, wanted):
    value, slope = assay.value_and_grad(loss)(decay, x, wanted)
    return decay - 0.3 * slope, value


def main():
    x = np.random.default_rng(0).normal(0, 0.5, (32, 200)).astype(np.float32)
    wanted, decay = np.tanh(reference(x, np.float32(0.7))), np.float32(0.1)
    for _ in range(100):
        decay, value = step(decay, x, wanted)
    print(f"decay {decay:.4f} (it was 0.7), loss {value:.1e}, host calls {assay.stats()['host_calls']}")


if __name__ == "__main__":
    main()
