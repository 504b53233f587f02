"""What a later session takes from the cache, and what it must not."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_cases import assert_same, model_of, node, runtime, sample
from stored_cases import BUILT, HIT, NOTHING, assert_right, counted, feed, model, run, save, session

import assay
import assay.programs.making
from assay.cache import notes, sources
from assay.ir.graph import rewrite
from assay.onnx import files, origin, shelf
from assay.ops import Constant
from assay.runtime import shared

pytestmark = pytest.mark.usefixtures("cache_dir")

NEW_PROCESS = """
import json, sys, numpy as np, assay.onnx
before = set(sys.modules)
session, sums = assay.onnx.InferenceSession(sys.argv[1], strict=True), []
for rows in (8, 21):
    sums.append(session.run(None, {"i": np.arange(rows)})[0].tobytes().hex())
print(json.dumps([sums, assay.stats(), sorted(sys.modules), sorted(set(sys.modules) - before)]))
"""


def entries(folder, kind):
    return sorted(folder.glob(f"assay-{kind}-*"))


def test_a_new_process_neither_parses_nor_compiles(tmp_path, cache_dir):
    first = session(path := save(tmp_path / "m.onnx"), "first")
    assert [run(first, 8), run(first, 13)] == [BUILT, BUILT]
    assert len(entries(cache_dir, "weights")) == 2 and not entries(cache_dir, "program")
    sums, stats, modules, late = json.loads(
        subprocess.check_output([sys.executable, "-c", NEW_PROCESS, path])
    )
    assert sums == [first.run(None, {"i": np.arange(rows)})[0].tobytes().hex() for rows in (8, 21)]
    assert (stats["traces"], stats["compiles"], stats["cache_hits"]) == (0, 0, 2)
    heavy = (
        "onnx",
        "ml_dtypes",
        "assay.onnx.ops",
        "assay.generate",
        "assay.passes.pipeline",
        "assay.check.program",
    )
    assert not set(heavy) & set(modules) and not [name for name in late if name.startswith("assay")]

    report = session(path, "first").explain(feed(8))
    assert report.cached and report.kernels and report.program_checks[0].endswith("(from the cache)")
    # The same content as bytes, at a size that no process has met.
    assert run(session(path.read_bytes(), "first"), 30) == HIT


def test_a_changed_model_or_external_file_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED", 0)  # so that digests are remembered by time stamps
    for name, options in [("whole", {}), ("apart", {"size_threshold": 0})]:
        path = save(tmp_path / name / "m.onnx", **options)
        assert [run(session(path)), run(session(path))] == [BUILT, HIT]
        times = {file: file.stat() for file in path.parent.iterdir()}
        save(path, seed=1, **options)
        for file, status in times.items():
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert run(session(path), seed=1) == BUILT


def test_only_a_file_that_has_settled_is_known_by_its_time_stamp(tmp_path, cache_dir, monkeypatch):
    path = str(save(tmp_path / "m.onnx"))
    monkeypatch.setattr(files, "_SETTLED", 10**12)
    digest = files.hold(path, "it").digest
    assert not entries(cache_dir, "digests")
    monkeypatch.setattr(files, "_SETTLED", 0)
    files.hold(path, "it")
    monkeypatch.setattr(files, "_digests", None)
    assert files.hold(path, "it").digest == digest


def test_a_changed_setting_is_rebuilt(tmp_path, monkeypatch):
    (denylist := tmp_path / "denylist.toml").write_text('version = 1\n[[deny]]\nop = "conv"\nreason = "x"')
    changes = [
        lambda patch: patch.setattr(sources, "DIGEST", "upgraded"),
        lambda patch: patch.setattr(origin, "_installed_onnx", lambda: "upgraded"),
        lambda patch: patch.setattr(shared.runtime().pool, "share", lambda threads: 77),
        lambda patch: patch.setenv("ASSAY_DENYLIST", str(denylist)),
        lambda patch: patch.setenv("ASSAY_DUMP_DIR", str(tmp_path / "dump")),
    ]
    data, x = model_of([node("Neg", "x", "y")], {"x": sample(3)}), sample(3)

    def run_once(check="off"):
        return counted(lambda: assert_same(session(data, check).run(None, {"x": x}), [-x]))

    assert run_once() == BUILT
    for change in changes:
        with monkeypatch.context() as patch:
            change(patch)
            assert run_once()[0] == 1
    assert [run_once(), run_once("first"), run_once("first")] == [HIT, BUILT, HIT]
    assert run_once("always")[0] == 1


def test_a_changed_note_is_rebuilt():
    assert run(session(model())) == BUILT
    notes.write(notes.GENERATED_FAULTS, b"")
    assert [run(session(model())), run(session(model()))] == [BUILT, HIT]


@pytest.mark.parametrize("kind", ["model", "steps", "image", "weights"])
def test_a_damaged_or_evicted_entry_is_made_again(cache_dir, kind):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[len(data) // 5] ^= 1
        path.write_bytes(data)

    assert run(session(model(2)), seed=2) == BUILT
    for harm in (damage, Path.unlink) if kind == "weights" else (damage,):
        harm(entries(cache_dir, kind)[0])
        assert run(session(model(2)), seed=2) == (HIT if kind == "model" else BUILT)
        assert run(session(model(2)), seed=2) == HIT


def test_a_model_over_the_limit_evicts_nothing(cache_dir, monkeypatch):
    monkeypatch.setenv("ASSAY_CACHE_SIZE", "420K")
    with pytest.warns(assay.AssayWarning, match="raise ASSAY_CACHE_SIZE"):
        assert_right(session(model()))
    assert not entries(cache_dir, "weights") and entries(cache_dir, "model")


def test_code_is_stored_only_after_a_check_that_found_no_fault(cache_dir, monkeypatch, tmp_path):
    def planted(graph):
        def rule(builder, node, inputs):
            if isinstance(node.op, Constant) and node.op.value.shape[:1] == (50,):
                return builder.add(Constant(node.op.value + 1))

        return rewrite(graph, rule)

    waiting = session(model(), "first")
    with pytest.raises(IndexError):
        waiting.run(None, {"i": np.full(8, 50)})
    assert not entries(cache_dir, "image")
    with monkeypatch.context() as patch:
        patch.setattr(assay.programs.making, "GRAPH_PASSES", (planted, *assay.programs.making.GRAPH_PASSES))
        with pytest.warns(assay.AssayWarning, match="planted"):
            assert_right(mended := session(model(), "first", strict=False))
    assert run(mended) == NOTHING and not entries(cache_dir, "image")
    assert [run(waiting), run(session(model(), "first"))] == [NOTHING, HIT]


def branch(name, nodes):
    return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])


def test_segments_branches_draws_and_constant_outputs_start_warm(monkeypatch):
    """The size of `wide` depends on data, and the branches differ in rank."""
    nodes = [
        node("ReduceMax", "n", "most"),
        node("Expand", "x most", "wide"),
        node("RandomUniformLike", "wide", "noise", low=0.0, high=0.0),
        node("Add", "wide noise", "sum"),
        node(
            "If",
            "flag",
            "picked",
            then_branch=branch("a", [node("Mul", "sum matrix", "a")]),
            else_branch=branch("b", [node("Constant", [], "b", value=sample(3))]),
        ),
        node("Neg", "matrix", "fixed"),
    ]
    feeds = [{"x": sample(1), "n": np.arange(40), "flag": np.array(flag)} for flag in (True, False)]
    data = model_of(nodes, feeds, {"matrix": sample((2, 1))})

    def run_all():
        ours = session(data)
        for each in feeds:
            assert_same(results := ours.run(None, each), runtime(data).run(None, each))
            for result in results:
                result[...] = 0  # the caller owns it

    assert counted(run_all)[1] >= 2
    monkeypatch.setattr(origin.Origin, "_parsed", None)
    assert counted(run_all)[:2] == (0, 0)


def test_a_model_with_a_host_call_compiles_nothing_again():
    nodes = [node("Neg", "x", "a"), node("Cast", "a", "b", to=TensorProto.STRING)]
    data = model_of(nodes, x := {"x": np.arange(3)})
    for compiles in (1, 0):
        with pytest.warns(assay.AssayWarning, match="host call"):
            ours = session(data, strict=False)
            assert counted(lambda ours=ours: ours.run(None, x))[1] == compiles
        assert ours.run(None, x)[0].tolist() == ["0", "-1", "-2"]
    with pytest.raises(RuntimeError, match="strict"):
        session(data).run(None, x)


def test_other_outputs_and_overridden_inputs_have_their_own_code():
    nodes = [node("Add", "x b", "y"), node("Mul", "x b", "z")]
    x, b = sample(3), sample(3, seed=1)
    data = model_of(nodes, {"x": x, "b": b}, {"b": b})
    for _ in range(2):
        assert_same(session(data).run(["y"], {"x": x}), [x + b])
        assert_same(session(data).run(["z"], {"x": x}), [x * b])
        assert_same(session(data).run(["y"], {"x": x, "b": x}), [x + x])


def test_the_list_of_steps_is_bounded(cache_dir, monkeypatch):
    monkeypatch.setattr(shelf, "VARIANT_LIMIT", 2)
    data = model_of([node("Neg", "x", "y")], [{"x": sample(2)}, {"x": sample(3)}])
    outcomes = [counted(lambda n=n: session(data).run(None, {"x": sample(n)})) for n in (2, 3, 4, 3)]
    assert outcomes == [BUILT, BUILT, BUILT, HIT] and len(entries(cache_dir, "image")) == 2
