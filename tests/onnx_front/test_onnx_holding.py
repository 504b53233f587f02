"""What a session holds: one copy of the weights, its files, and its steps under threads and forks."""

import copy
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import pytest
from call_watching import collector_off
from onnx_cases import model_of, node, sample
from stored_cases import (
    BUILT,
    NOTHING,
    WIDTH,
    assert_right,
    counted,
    large_constants,
    model,
    run,
    save,
    session,
)

import assay
from assay.onnx import origin, reading, runner, segment
from assay.programs import weights
from assay.programs.parcel import Parcel


def test_sizes_and_sessions_share_one_copy_of_the_weights():
    ours = session(model(), "first")
    fixed, symbolic, one_row = (large_constants(ours, rows) for rows in (8, 13, 1))
    assert fixed == symbolic == one_row == large_constants(session(model()), 8)
    assert sum(size for _, size in fixed) < 1.1 * 4 * WIDTH * (WIDTH + 50)


@pytest.mark.parametrize("check", ["first", "off"])
def test_nothing_keeps_the_model_or_the_graph(monkeypatch, check):
    def watched(*arguments):
        made = read_model(*arguments)
        watches.extend(map(weakref.ref, [made.graph, *made.graph.nodes]))
        return made

    def compiling(graph, *arguments, **options):
        constants = [x.op.value for x in graph.nodes if x.op.name == "constant" and x.op.value.size > 1000]
        assert len(constants) == 2
        watches.extend(map(weakref.ref, [graph, *constants]))
        return compile_graph(graph, *arguments, **options)

    watches, read_model, compile_graph = [], reading.read_model, segment.compile_graph
    monkeypatch.setattr(reading, "read_model", watched)
    monkeypatch.setattr(segment, "compile_graph", compiling)
    monkeypatch.setattr(origin, "_WORTH_COLLECTING", 0)
    ours = session(model(3), check)
    assert run(ours, seed=3) == BUILT
    assert watches and not any(watch() is not None for watch in watches)
    with collector_off():
        held = len(weights._held)
        del ours
        assert len(weights._held) == held - 2


def test_a_parcel_keeps_layouts_and_holds_overlapping_arrays_once():
    base = sample((100, 120))
    arrays = [
        base[:, :60],
        base[::-1, 60:],
        base.T,
        np.broadcast_to(base[3], (4, 120)),
        base[:0],
        np.array(7),
    ]
    parcel = Parcel.of([*arrays, np.array(["text"], object)])
    *copies, text = parcel.open()
    assert [weight.size for weight in parcel.held] == [base.nbytes] and text.tolist() == ["text"]
    for made, array in zip(copies, arrays, strict=True):
        np.testing.assert_array_equal(made, array, strict=True)
        assert not array.size or (made.strides == array.strides and not np.shares_memory(made, base))


@pytest.mark.parametrize("options", [{}, {"size_threshold": 0}], ids=["whole", "external"])
def test_a_later_size_never_meets_another_models_weights(tmp_path, options):
    path, other = save(tmp_path / "a" / "m.onnx", **options), save(tmp_path / "b" / "m.onnx", 1, **options)
    name = "weights.bin" if options else "m.onnx"
    replaced = session(path)
    assert_right(replaced, 8)
    original = path.with_name(name).read_bytes()
    path.with_name(name).unlink()
    path.with_name(name).write_bytes(other.with_name(name).read_bytes())
    assert run(replaced, 13) == BUILT

    overwritten = session(path)
    assert_right(overwritten, 8, seed=1)
    path.with_name(name).write_bytes(original)
    with pytest.raises(RuntimeError, match=f"{name}' has been overwritten") as raised:
        assert_right(overwritten, 13, seed=1)
    assert isinstance(raised.value, assay.AssayError) and run(overwritten, 8, seed=1) == NOTHING
    assert "host call" not in str(raised.value)


def test_files_past_the_limit_of_descriptors_are_opened_again(tmp_path, monkeypatch):
    monkeypatch.setattr(origin, "_MOST_DESCRIPTORS", 0)
    ours = session(path := save(tmp_path / "m.onnx", size_threshold=0))
    assert_right(ours, 8)
    path.with_name("weights.bin").unlink()
    with pytest.raises(RuntimeError, match="has been removed"):
        assert_right(ours, 13)


def test_a_session_closes_its_files(tmp_path):
    def times_open():
        count = 0
        for descriptor in os.listdir("/dev/fd"):
            with suppress(OSError):  # the listing's own is closed by now
                count += os.path.samestat(os.fstat(int(descriptor)), path.stat())
        return count

    ours = session(path := save(tmp_path / "m.onnx"))
    assert times_open() == 1
    with pytest.raises(TypeError, match="can't be pickled"):
        copy.deepcopy(ours._source)
    del ours
    assert times_open() == 0


def test_files_that_cant_be_read_are_refused_with_the_cause(tmp_path):
    def naming(location):
        proto = onnx.load(path, load_external_data=False)
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = location
        (named := path.with_name("named.onnx")).write_bytes(proto.SerializeToString())
        return named

    path, outside = save(tmp_path / "in" / "m.onnx", size_threshold=0), tmp_path / "outside.bin"
    outside.write_bytes(path.with_name("weights.bin").read_bytes())
    path.with_name("link.bin").symlink_to(outside)
    os.mkfifo(path.with_name("pipe"))
    for location, kind, cause in [
        ("absent.bin", FileNotFoundError, "external data 'absent.bin'.*No such file"),
        ("../outside.bin", ValueError, "outside the model's folder"),
        (str(outside), ValueError, "outside the model's folder"),
        ("link.bin", ValueError, "a link that leads outside"),
        ("pipe", OSError, "not a regular file"),
        (".", IsADirectoryError, "a folder"),
        ("a\0b", ValueError, "no file name"),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            session(naming(location))
        assert isinstance(raised.value, assay.AssayError)


def test_a_file_too_large_for_a_model_is_refused_unread(tmp_path):
    (path := tmp_path / "m.onnx").touch()
    os.truncate(path, 2**31)
    with pytest.raises(ValueError, match="2,147,483,648 bytes"):
        session(path)


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    """As in Hugging Face's cache."""
    save(tmp_path / "blobs" / "m.onnx", size_threshold=0)
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("m.onnx", "1"), ("weights.bin", "2")]:
        (tmp_path / "snapshot" / name).symlink_to(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        )
    assert_right(session(tmp_path / "snapshot" / "m.onnx"))


def test_threads_run_while_others_compile_and_settle():
    ours, start = session(model(), "first"), threading.Barrier(4)

    def work(first):
        start.wait()
        for turn in range(12):
            assert_right(ours, 8 if turn < first else 5 + turn)

    def all_threads():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, (1, 1, 6, 12)))

    assert counted(all_threads) == (2, 2, 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_runs_and_forks_do_not_wait_for_a_thread_that_compiles(monkeypatch):
    def slow_compile(*arguments, **options):
        if os.getpid() == parent:
            inside.set()
            release.wait(60)
        return compile_graph(*arguments, **options)

    ours, inside, release = session(model()), threading.Event(), threading.Event()
    parent, compile_graph = os.getpid(), segment.compile_graph
    assert_right(ours, 8)
    monkeypatch.setattr(segment, "compile_graph", slow_compile)
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(assert_right, ours, 13)
        assert inside.wait(60)
        assert_right(ours, 8)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                assert_right(ours, 8), assert_right(ours, 13)
                os._exit(0)
            finally:
                os._exit(1)
        assert not compiling.done()
        release.set()
        compiling.result()
    assert os.waitpid(child, 0)[1] == 0


def test_the_step_that_has_waited_longest_is_dropped(monkeypatch):
    monkeypatch.setattr(runner, "VARIANT_LIMIT", 2)
    ours = session(model_of([node("Neg", "x", "y")], [{"x": sample(2)}, {"x": sample(3)}]))
    sizes = [2, 1, 2, 0, 2, 1]  # each of these needs code of its own
    compiles = [counted(lambda n=n: ours.run(None, {"x": sample(n)}))[1] for n in sizes]
    assert compiles == [1, 1, 0, 1, 0, 1]


RESIDENT = """
import sys, numpy as np, assay.onnx
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
def grow(path, sizes):
    session = assay.onnx.InferenceSession(path, strict=True)
    for rows in sizes:
        session.run(None, {"x": np.ones((rows, 2048), np.float32)})
    return session, resident()
_, before = grow(sys.argv[1], [4])
print(grow(sys.argv[2], [4, 9])[1] - before)
"""


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_resident_set_grows_by_one_copy_of_the_weights(tmp_path):
    feeds = [{"x": sample((rows, 2048))} for rows in (4, 9)]
    for name, layers in [("small", 1), ("large", 8)]:
        nodes = [node("MatMul", [f"x{n or ''}", f"w{n}"], f"x{n + 1}") for n in range(layers)]
        matrices = {f"w{n}": sample((2048, 2048), seed=layers + n) / 45 for n in range(layers)}
        (tmp_path / name).write_bytes(model_of(nodes, feeds, matrices))
    grown = int(
        subprocess.check_output([sys.executable, "-c", RESIDENT, tmp_path / "small", tmp_path / "large"])
    )
    assert 0.9 < grown / (tmp_path / "large").stat().st_size < 1.2
