import subprocess
import sys

import numpy as np
import pytest
from launching import launch, needs_mpi, run_scenarios

import assay
from assay import parallel

SCRIPT = "functions_on_ranks.py"
SCENARIOS = ("training", "drift", "in_place", "changes_and_draws", "shared_errors", "other_forms")
SCENARIOS += ("host_call_on_state",)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@needs_mpi
@pytest.mark.parametrize("ranks", [3])
def test_training(ranks):
    run_scenarios(ranks, SCRIPT, "training", "drift", "host_call_on_state")


@needs_mpi
@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_every_scenario(ranks):
    run_scenarios(ranks, SCRIPT, *SCENARIOS, *["searched", "changing_index", "children"] * (ranks == 2))


@needs_mpi
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("exit", "rank 0 calls descend, while rank 1 has reached the end of its script, or has exited"),
        full("exception", "rank 1 of 2 ends the job: KeyError: 'a mistake in the script'"),
        full("killed", "signal 9"),
        full("finalize", "while rank 1 has reached the end"),
        full("gather", "rank 0 calls descend, while rank 1 calls gather"),
        full("other_program", "rank 0 has the number 0.1, of type f64, where rank 1 has the number 0.2"),
        full("caught", "it alone raised MemoryError: no room to compile, while it compiles descend"),
        full("own_mpi", "rank 1 of 2 ends the job: OSError: no data here"),
        full("before_mpi", "OSError: no data here"),
    ],
)
def test_a_failure_on_one_rank_ends_the_job(how, cause):
    status, output = launch(2, "failing_on_ranks.py", how)
    assert status != 0 and cause in output and "the job went on" not in output, output


WITHOUT_MPI = """
import os, sys
sys.modules["mpi4py"] = None  # importing it now raises
import numpy as np
from assay import parallel
from assay.parallel.world import world

step = parallel.jit(lambda w, x: w + x.sum(0), state="w", batch="x")
print(parallel.gather(step(np.ones(2), np.ones((3, 2)))))
os.environ["PMI_SIZE"] = "2"
world.cache_clear()
parallel.jit(np.negative)
"""


def test_one_process_needs_no_mpi_and_several_name_the_extra():
    done = subprocess.run([sys.executable, "-c", WITHOUT_MPI], capture_output=True, text=True)
    assert done.stdout == "[4. 4.]\n" and "pip install 'assay[mpi]'" in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"state": "v"}, ValueError, "'v' is not a parameter"),
        ({"state": "w", "batch": "w"}, ValueError, "both state and batch"),
        ({"batch": 0}, TypeError, "name of an argument"),
        ({"plan": "plan.json"}, TypeError, "Plan.load"),
    ],
)
def test_bad_options(options, kind, words):
    with pytest.raises(kind, match=words) as raised:
        parallel.jit(lambda w, x: w + np.sum(x), **options)
    assert isinstance(raised.value, assay.AssayError)
