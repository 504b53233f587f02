"""Plants seeded faults beneath the checks, and counts how many are caught.

    python tests/check/mutants.py FIRST_SEED COUNT [RESULTS.json]

Each mutant runs twice, each time in a forked process. With checks off, NumPy decides whether it changes a
result. With checks on and an ordinary first call, it is caught if there is one warning and no wrong answer.
"""

import itertools
import json
import os
import random
import signal
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mutant_faults import TEXT_FAULTS, plant_everywhere, plant_in_kernel, plant_in_pass
from mutant_programs import FIRST_SIZE, PROGRAMS, SIZES, examples, make_arguments

import assay
from assay.check import selftest
from assay.llvm import module

EVERYWHERE, IN_PASS = "wrong constant everywhere", "wrong rewrite in a pass"
LEVELS = ("self-test", "kernel", "program")
_CPU_SECONDS, _SECONDS = 10, 120  # for one run of one mutant


class Mutant(NamedTuple):
    program: str
    size: str
    fault: str
    seed: int


def choose(seed):
    rng = random.Random(seed)
    fault = rng.choice([*TEXT_FAULTS, *TEXT_FAULTS, IN_PASS, EVERYWHERE])
    families = {
        EVERYWHERE: ("maths",),
        "missing reduction term": ("reduction", "scan", "matmul"),
        "wrong rare branch": ("map", "maths", "reduction"),
    }.get(fault)
    names = [name for name, program in PROGRAMS.items() if not families or program.family in families]
    return Mutant(rng.choice(names), rng.choice(list(SIZES)), fault, seed)


class Case:
    """What the mutants of one program and kind of size share. It is made once, before they fork."""

    def __init__(self, name, size):
        program = PROGRAMS[name]
        self.examples = examples(program, size)
        plain, unchecked, checked = (assay.jit(program.function, check=c) for c in ("off", "off", "first"))
        self.functions = {"off": unchecked, "first": checked}
        for function in (plain, unchecked, checked) if size == "symbolic" else ():
            function(*make_arguments(program, FIRST_SIZE))
        original, texts = module.module_text, []
        module.module_text = lambda *args: texts.append(original(*args)) or texts[-1]
        try:
            assert all(x.is_right(plain) for x in self.examples), f"{name}, {size}: wrong without a fault"
        finally:
            module.module_text = original
        self.text = next(text for text in texts if "@kernel0(" in text)

    def run(self, mutant, check, tell):
        rng = random.Random(f"site {mutant.seed}")

        def note(change):
            tell(change=change)

        if mutant.fault == IN_PASS:
            plant_in_pass(rng, note)
        elif mutant.fault == EVERYWHERE:
            selftest.forget()
            plant_everywhere(self.text, rng, note)
        else:
            plant_in_kernel(TEXT_FAULTS[mutant.fault], rng, note)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            wrong = (n for n, x in enumerate(self.examples) if not x.is_right(self.functions[check]))
            first_wrong = next(wrong, None)
        messages = [str(w.message) for w in seen if issubclass(w.category, assay.AssayWarning)]
        tell(first_wrong=first_wrong, warnings=messages)


def in_child(work, *args):
    """All that `work` tells from a forked process, and in "end" how that process ended."""
    reader, writer = os.pipe()
    if not (child := os.fork()):

        def tell(**facts):
            os.write(writer, json.dumps(facts).encode() + b"\n")

        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the C library reports a damaged heap there
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
            signal.alarm(_SECONDS)
            work(*args, tell)
        except Exception as error:
            tell(end="error", warnings=[repr(error)])
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as lines:
        facts = {key: value for line in lines for key, value in json.loads(line).items()}
    status = -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {"end": {0: "ran", signal.SIGPROF: "hang", signal.SIGALRM: "hang"}.get(status, "crash")} | facts


def judge(case, mutant):
    """The "effect" is what the fault does with checks off, and the "outcome" what happens with them on."""
    off = in_child(case.run, mutant, "off")
    result = mutant._asdict() | {"family": PROGRAMS[mutant.program].family, "change": off.get("change")}
    if off["end"] == "error" or off.get("warnings"):
        raise AssertionError(f"{mutant} could not be planted: {off}")
    if off["end"] == "ran" and off["first_wrong"] is None:
        return result | {"effect": "none"}
    on = in_child(case.run, mutant, "first")
    messages = on.get("warnings", [])
    if on["end"] != "ran":
        outcome = on["end"]
    elif on["first_wrong"] is not None:
        outcome = "wrong despite a warning" if messages else "missed"
    elif len(messages) != 1:
        outcome = f"{len(messages)} warnings"
    else:
        outcome = _level(messages[0])
    effect = "changed" if off["end"] == "ran" else off["end"]
    is_hidden = bool(off.get("first_wrong"))
    return result | {"effect": effect, "is_hidden": is_hidden, "outcome": outcome, "warnings": messages}


def _level(message):
    if "the self-test's" in message:
        return "self-test"
    return "kernel" if "on seeded data" in message or "its scratch memory" in message else "program"


def run(seeds):
    results = []
    for key, mutants in itertools.groupby(sorted(map(choose, seeds)), lambda mutant: mutant[:2]):
        case = Case(*key)
        results += [judge(case, mutant) for mutant in mutants]
    return results


def summary(results):
    changed = [r for r in results if r["effect"] == "changed"]
    lines = [f"{'':28}" + "".join(f"{title:>11}" for title in ("planted", "changed", *LEVELS, "survived"))]

    def add_row(title, rows):
        outcomes = Counter(r["outcome"] for r in rows if r["effect"] == "changed")
        caught = [outcomes[level] for level in LEVELS]
        counts = (sum(bool(r["change"]) for r in rows), outcomes.total(), *caught)
        lines.append(f"{title:28}" + "".join(f"{n:11}" for n in (*counts, outcomes.total() - sum(caught))))

    for key in ("fault", "family", "size"):
        for value in sorted({r[key] for r in results}):
            add_row(value, [r for r in results if r[key] == value])
        lines.append("")
    add_row("unseen in the first call", [r for r in changed if r["is_hidden"]])
    add_row("all", results)
    fatal = Counter((r["effect"], r["outcome"]) for r in results if r["effect"] in ("crash", "hang"))
    lines += [
        f"Counted apart: {n} with checks off: {off}; with checks on: {on}" for (off, on), n in fatal.items()
    ]
    for r in (r for r in changed if r["outcome"] not in LEVELS):
        lines.append("Seed {seed}, {outcome}: {fault} in {program} ({size}), {change:.300}".format(**r))
    return "\n".join(lines)


def main(first, count, path=None):
    with tempfile.TemporaryDirectory() as tempfile.tempdir:  # for the scripts that warnings name
        os.environ["ASSAY_NUM_THREADS"] = "1"  # or a stray store would race, and a seed would not repeat
        assay.jit(PROGRAMS["exp"].function, check="first")(*make_arguments(PROGRAMS["exp"], FIRST_SIZE))
        results = run(range(int(first), int(first) + int(count)))
    print(summary(results))
    times = os.times()
    print(f"{sum(times[:4]):.0f} s of CPU")
    if path:
        Path(path).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
