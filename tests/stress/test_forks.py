"""A child must not inherit an import that another thread has half done."""

import subprocess
import sys

SCRIPT = """
import os, signal, sys, threading, time
import numpy as np
import assay

inside = threading.Event()

class Slow:
    def find_spec(self, name, path, target=None):
        if name.startswith("assay.nn.") and not inside.is_set():
            inside.set()
            time.sleep(0.2)

sys.meta_path.insert(0, Slow())
threading.Thread(target=lambda: assay.nn).start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    print(assay.jit(lambda x: assay.nn.softmax(x), strict=True)(np.zeros(2)), flush=True)
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1])
"""


def test_a_fork_waits_for_a_part_that_is_loading():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[0.5 0.5]\n"), done.stderr
