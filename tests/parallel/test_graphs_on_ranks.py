import pytest
from launching import needs_mpi, run_scenarios

pytestmark = needs_mpi
SCRIPT = "graphs_on_ranks.py"
CHECKS = ("buckets", "fault_on_one_rank", "one_rank_has_a_cache")


def test_collectives_and_checks(monkeypatch):
    monkeypatch.delenv("ASSAY_NUM_THREADS", raising=False)
    run_scenarios(2, SCRIPT, "shared_cores", "every_dtype", "in_chunks", *CHECKS)


def test_random_plans_on_both_meshes():
    run_scenarios(4, SCRIPT, "random_plans:0:2")


@pytest.mark.full
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_many_random_plans(ranks):
    plans = f"random_plans:{100 * ranks}:60", "random_plans_of_models"
    run_scenarios(ranks, SCRIPT, "every_dtype", "in_chunks", *CHECKS, *plans)


@pytest.mark.full
def test_a_message_of_over_two_gibibytes():
    run_scenarios(2, SCRIPT, "past_32_bits")
