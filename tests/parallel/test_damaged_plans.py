"""A damaged plan or cluster file gives a clear error, or else one that can be used."""

import json

import numpy as np
import pytest
from damage import counts, damaged_bytes, damaged_tree, damaged_words, fuzz
from simulated_ranks import check
from test_cluster_files import FILE
from test_search import ROLES, SLOW, arguments, train

from assay.parallel import Cluster, Plan
from assay.parallel.searching import search_step
from assay.parallel.step_tracing import trace_step

TOML_WORDS = [
    '""',
    "[]",
    "{}",
    "[[1]]",
    "{a = 1}",
    "a.b",
    "true",
    "1979-05-27",
    "0x" + "f" * 5000,
    "9" * 5000,
]
TOML_WORDS += ['"1e999 GB"', '"\u0663 s"', '"""\n"""', "[" * 2000, "[within]", "within", "devices_per_node"]


@counts(100, 3000)
def test_a_damaged_plan(seeds, tmp_path):
    step = trace_step(train, arguments(4, 8, 12, 4), **ROLES)
    text = search_step(step, Cluster(4, **SLOW), mesh=(2, 2), time_limit=1000).to_json()
    whole = Plan.from_json(text).assignment(step)
    arrays = [np.random.default_rng(0).standard_normal(x.shape, np.float32) / 4 for x in step.graph.inputs]

    def case(rng):
        document = json.loads(text)
        if (way := rng.randrange(4)) == 0:
            data = damaged_bytes(text.encode(), rng)
        elif way == 1:
            splits = json.dumps(document["splits"])
            data = text.replace(
                splits, damaged_words(splits, rng, ['"axis 1 by 3, whole"', '"whole"'])
            ).encode()
        else:
            data = json.dumps(damaged_tree(document, rng)).encode()
        (tmp_path / "p.json").write_bytes(data)
        plan = Plan.load(tmp_path / "p.json")
        assert str(plan) and Plan.from_json(plan.to_json()) == plan
        plan.save(tmp_path / "p.html")
        if (assignment := plan.assignment(step)) != whole:
            check(step.graph, assignment, arrays, tolerance=1e-5)

    fuzz(case, seeds)


@counts(200, 5000)
def test_a_damaged_cluster_file(seeds, tmp_path):
    def case(rng):
        words = damaged_words(FILE, rng, TOML_WORDS).encode()
        (tmp_path / "c.toml").write_bytes(damaged_bytes(FILE.encode(), rng) if rng.random() < 0.4 else words)
        cluster = Cluster.load(tmp_path / "c.toml")
        cluster.save(tmp_path / "c.toml")
        assert Cluster.load(tmp_path / "c.toml") == cluster

    fuzz(case, seeds)


def test_a_long_list_is_read_once(tmp_path):
    """To parse it anew for each of its lines would take an hour."""
    (tmp_path / "c.toml").write_text(FILE + "hosts = [\n" + '"a]",  # "[\n' * 30_000 + "]\nracks = 2\n")
    with pytest.raises(
        ValueError, match=r"toml:10: unknown key 'hosts'.*\n.*toml:30012: unknown key 'racks'"
    ):
        Cluster.load(tmp_path / "c.toml")
