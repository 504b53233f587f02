"""Seeded faults, planted beneath the checks, are caught. `mutants.py` says how they are made and judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from mutant_faults import TEXT_FAULTS
from mutant_programs import PROGRAMS, SIZES
from mutants import EVERYWHERE, IN_PASS, LEVELS


def changing_mutants(first_seed, count, folder):
    """In a new process, since one that has run other tests has threads and should not fork."""
    script, results = Path(__file__).with_name("mutants.py"), folder / "results.json"
    command = [sys.executable, script, str(first_seed), str(count), results]
    subprocess.run(command, check=True)
    return [result for result in json.loads(results.read_text()) if result["effect"] == "changed"]


@pytest.mark.full
def test_a_sample_of_mutants_is_caught(tmp_path):
    changed = changing_mutants(0, 30, tmp_path)
    assert len(changed) >= 15
    # Sites depend on the CPU's vectors, so another machine draws other mutants and may meet a survivor.
    survivors = [result for result in changed if result["outcome"] not in LEVELS]
    assert len(survivors) <= 1, survivors
    assert {"kernel", "program"} <= {result["outcome"] for result in changed}


@pytest.mark.full
def test_99_in_100_mutants_are_caught(tmp_path, capfd):
    with capfd.disabled():  # the table and the survivors are wanted also when it passes
        changed = changing_mutants(30000, 800, tmp_path)
    assert len(changed) >= 300
    assert {result["fault"] for result in changed} == {*TEXT_FAULTS, EVERYWHERE, IN_PASS}
    assert {(result["family"], result["size"]) for result in changed} == {
        (program.family, size) for program in PROGRAMS.values() for size in SIZES
    }
    assert sum(result["outcome"] in LEVELS for result in changed) >= 0.99 * len(changed)
