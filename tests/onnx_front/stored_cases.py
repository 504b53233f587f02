"""A small model with weights that are large enough to be shared, and ways to watch its sessions."""

import gc

import numpy as np
import onnx
from onnx_cases import model_of, node, sample

import assay
import assay.onnx
from assay.kernels.steps import all_steps, buffers_used
from assay.onnx.runner import steps_taken

WIDTH = 320  # its weights take more than one chunk of a file
BUILT, HIT, NOTHING = (1, 1, 0), (0, 0, 1), (0, 0, 0)


def weights(seed=0):
    return {"w": sample((WIDTH, WIDTH), seed=seed) / 16, "table": sample((50, WIDTH), seed=seed + 100)}


def feed(rows):
    return {"i": sample(rows, np.int64, seed=rows, low=0, high=50)}


def model(seed=0):
    nodes = [node("Gather", "table i", "x"), node("MatMul", "x w", "y")]
    return model_of(nodes, [feed(2), feed(3)], weights(seed))


def save(path, seed=0, **external):
    """With options, the weights go to `weights.bin`."""
    path.parent.mkdir(exist_ok=True)
    if external:
        (path.parent / "weights.bin").unlink(missing_ok=True)
        external |= {"save_as_external_data": True, "location": "weights.bin"}
    onnx.save(onnx.load_from_string(model(seed)), path, **external)
    return path


def session(given, check="off", **options):
    """As in a new process: no earlier session that is out of use still holds weights."""
    gc.collect(1)
    return assay.onnx.InferenceSession(given, check=check, **{"strict": True, **options})


def counted(action):
    """How many traces, compiles and cache hits it took."""
    before = assay.stats()
    action()
    return tuple(assay.stats()[name] - before[name] for name in ("traces", "compiles", "cache_hits"))


def assert_right(session, rows=8, seed=0):
    w, table = weights(seed).values()
    (got,) = session.run(None, feed(rows))
    np.testing.assert_allclose(got, table[feed(rows)["i"]].astype(float) @ w, atol=1e-4)


def run(session, rows=8, seed=0):
    return counted(lambda: assert_right(session, rows, seed))


def large_constants(session, rows):
    """The address and the bytes of each that the code for this size reads."""
    with steps_taken() as taken:
        assert_right(session, rows)
    steps = all_steps(taken[0].compiled.build.image.code.program.steps)
    arrays = [buffer.data for step in steps for buffer in buffers_used(step) if buffer.data is not None]
    return {(x.ctypes.data, x.nbytes) for x in arrays if x.nbytes > 20_000}
