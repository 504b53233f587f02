import os
import pickle
import subprocess
import sys
import traceback
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import assay
from assay.cache import Key

NOBODY = 65534
TESTS = Path(__file__).parent.parent


@dataclass(frozen=True)
class Recipe:
    value: object


def key(value=0, kind="program"):
    return Key.of(kind, f"entry {value}", Recipe(value))


def files(folder, kind="*"):
    return sorted(folder.glob(f"assay-{kind}-*"))


@contextmanager
def told():
    """Gives a list that, afterwards, has the text of each warning."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(w.message) for w in caught if issubclass(w.category, assay.AssayWarning)]


class Child:
    """Runs a function in a forked process."""

    def __init__(self, function, *args):
        reading, writing = os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid == 0:
            try:
                try:
                    outcome = True, function(*args)
                except BaseException:
                    outcome = False, traceback.format_exc()
                with os.fdopen(writing, "wb") as pipe:
                    pickle.dump(outcome, pipe)
            finally:
                os._exit(0)
        os.close(writing)
        self.pipe = os.fdopen(reading, "rb")

    def wait(self):
        """The exit code, which for a signal is negative."""
        self.pipe.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def result(self):
        succeeded, value = pickle.loads(self.pipe.read())
        assert self.wait() == 0
        assert succeeded, value
        return value


def drop_privileges():
    """Root can write anywhere."""
    if os.geteuid() == 0:
        os.setuid(NOBODY)


def python(code, *arguments, **environment):
    """What a new interpreter prints."""
    path = [str(TESTS / "cache"), str(TESTS / "backend"), str(TESTS), os.environ.get("PYTHONPATH", "")]
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))} | environment,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def counted(action):
    """What `action` gives, and how many compiles and cache hits it took."""
    before = assay.stats()
    result = action()
    return result, tuple(assay.stats()[name] - before[name] for name in ("compiles", "cache_hits"))


COMPILED, HIT = (1, 0), (0, 1)
