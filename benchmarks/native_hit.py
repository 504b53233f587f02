"""Times a cache hit of `assay.native.build`, as the first such call of a new process.

python benchmarks/native_hit.py [none] [torch] [jax] [tensorflow]
"""

import os
import subprocess
import sys
import tempfile

HEADERS = {
    "none": "vector",
    "torch": "torch/library.h",
    "jax": "xla/ffi/api/ffi.h",
    "tensorflow": "tensorflow/core/framework/op.h",
}
CALL = """
import sys, time
from assay.native import build
wall, cpu = time.perf_counter(), time.thread_time()
library = build(f"#include <{sys.argv[2]}>", framework=None if sys.argv[1] == "none" else sys.argv[1])
print(time.perf_counter() - wall, time.thread_time() - cpu, int(library.cached))
"""


def call(framework: str, cache: str) -> list[float]:
    command = [sys.executable, "-c", CALL, framework, HEADERS[framework]]
    return list(
        map(float, subprocess.check_output(command, env={**os.environ, "ASSAY_CACHE_DIR": cache}).split())
    )


def main() -> None:
    for framework in sys.argv[1:] or ["none", "torch", "jax"]:
        with tempfile.TemporaryDirectory() as cache:
            call(framework, cache)
            wall, cpu, cached = zip(*(call(framework, cache) for _ in range(5)), strict=True)
        if not all(cached):
            sys.exit("a call missed the cache; is ASSAY_CACHE_SIZE set?")
        print(f"{framework:12}{1e3 * min(wall):6.1f} ms{1e3 * min(cpu):6.1f} ms of CPU")


if __name__ == "__main__":
    main()
