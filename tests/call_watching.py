"""Watches the Python calls of one piece of code, and of nothing else that the process holds."""

import gc
import sys
from contextlib import contextmanager


@contextmanager
def collector_off():
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def profiled(watch, function, *args):
    """The collector would run the finalisers of other tests' garbage, and drop what `watch` raises there."""
    with collector_off():
        sys.setprofile(watch)
        try:
            function(*args)
        finally:
            sys.setprofile(None)


def python_calls(function, *args):
    """The name of each Python function that starts during the call."""
    names = []

    def note(frame, event, _):
        if event == "call":
            names.append(frame.f_code.co_name)

    profiled(note, function, *args)
    return names


def run_interrupted(call, is_due, events=("call", "c_return")):
    """Raises where Python would run a handler: as a function starts, or as one written in C returns."""

    def watch(frame, event, _):
        if event in events and is_due(frame):
            raise KeyboardInterrupt

    try:
        profiled(watch, call)
    except KeyboardInterrupt:
        return True
    return False
