"""`assay.keras.plan` and `assay plan`."""

import json
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import assay.keras
from assay.cli.main import main
from assay.parallel import Cluster, Plan

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = """
import numpy as np
print("loading")
def make():
    step = lambda w, x: w - x.T @ (x @ w)
    return dict(fn=step, args=(np.zeros((512, 512)), np.zeros((8, 512))), state="w", batch="x")
number = 3
step = lambda w: w
misspelt, bare = dict(fn=step, arg=()), dict(fn=step, args=3)
"""


@pytest.mark.parametrize(("name", "args"), [("bridge", ()), ("repeat", (False,)), ("repeat", (True,))])
def test_graphs_that_are_not_series_parallel_have_proven_plans(name, args, capsys):
    model = runpy.run_path(str(EXAMPLES / f"keras_{name}.py"))[name](*args)
    model.compile("sgd", "mse", metrics=["mse"])
    before = model.get_weights()
    small, large = (assay.keras.plan(model, Cluster(4), size, time_limit=1000) for size in (32, 10**6))
    assert small.optimal and large.optimal and capsys.readouterr().out == f"{small}\n{large}\n"
    dense = [next(x for x in plan.layers if "(Dense)" in x.name) for plan in (small, large)]
    assert [x.split for x in dense] == ["replicated", "batch"]
    np.testing.assert_equal(model.get_weights(), before)


def test_targets_follow_each_outputs_loss():
    x = keras.Input((5,), name="x")
    model = keras.Model({"x": x}, [layers.Dense(3, name="a")(x), layers.Dense(7, name="b")(x)])
    model.compile("adam", {"b": "sparse_categorical_crossentropy", "a": "mse"})
    inputs = assay.keras.plan(model, Cluster(2), 6).sketch.inputs
    assert [x.type for x in inputs if x.role == "batch"] == ["f32[6, 5]", "f32[6, 3]", "i32[6]"]


def test_a_model_that_does_not_tell_its_shapes_takes_examples():
    model = keras.Sequential([keras.Input((None, 4)), layers.Dense(2)])
    with pytest.raises(ValueError, match="`compile` first"):
        assay.keras.plan(model, Cluster(2), 8)
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"pass examples .* x="):
        assay.keras.plan(model, Cluster(2), 8)
    with pytest.raises(ValueError, match="batch_size"):
        assay.keras.plan(model, Cluster(2), 0)
    assert (
        assay.keras.plan(model, Cluster(2), 8, x=np.ones((1, 3, 4))).sketch.inputs[0].type == "f32[8, 3, 4]"
    )


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that what the command adds is undone too
    Path("s.py").write_text(SCRIPT)
    Path("small.toml").write_text('version = 1\ndevices = 2\nmemory = "1 MiB"')
    return lambda line: (main(["plan", *line.split()]), *capsys.readouterr())


def test_the_command_plans_saves_shows_and_refuses(command):
    status, out, err = command("s.py:make -n 2 --save p.json --dot p.dot")
    plan = Plan.load("p.json")
    assert (status, out, err) == (0, f"{plan}\n", "loading\n") and Path("p.dot").read_text() == plan.to_dot()
    assert command("p.json")[:2] == command("s.py:make --load p.json")[:2] == (0, out)
    assert json.loads(command("s.py:make -n 2 --time-limit 1000 --json")[1])["optimal"] is True
    status, _, err = command("p.json -c small.toml")
    assert status == 2 and "another cluster: memory" in err
    status, _, err = command("s.py:make -c small.toml --time-limit 1000 --dot failed.dot")
    assert status == 2 and "no plan fits" in err and "matmul" in Path("failed.dot").read_text()


def test_the_command_reads_keras_files(command):
    keras.Sequential([keras.Input((4,)), layers.Dense(2, name="only")]).save("m.keras")
    status, out, _ = command("m.keras -n 2 -b 8 --loss mse --save p.json")
    assert status == 0 and "layer 'only' (Dense)" in out
    assert "another graph" in command("m.keras -b 9 --loss mse --load p.json")[2]
    assert "--loss mse" in command("m.keras -n 2 -b 8")[2]
    assert "--batch-size" in command("m.keras -n 2")[2]
    assert "not one that Keras knows" in command("m.keras -n 2 -b 8 --loss none")[2]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("s.py:make", "--cluster FILE.toml or --devices N"),
        ("m.onnx -n 2", "an ONNX file has none"),
        ("s.py -n 2", "SCRIPT.py:NAME"),
        ("none.keras -n 2", "no file none.keras"),
        ("s.py:other -n 2", "nothing named 'other'"),
        ("s.py:number -n 2", "must give a Keras model, or a dict"),
        ("s.py:step -n 2", "s.py:step needs arguments"),
        ("s.py:misspelt -n 2", "not one with ['fn', 'arg']"),
        ("s.py:bare -n 2", "must be a tuple"),
        ("p.json --load q.json", "p.json is a plan"),
        ("s.py:make -n 2 --save no/p.json", "can't write no/p.json"),
        ("s.py:make -c s.py", "s.py:2: this is not valid TOML"),
    ],
)
def test_the_command_names_a_mistake(command, line, words):
    status, out, err = command(line)
    assert (status, out) == (2, "") and words in err


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet50", "densenet121", "transformer"])
def test_large_models_have_plans_for_64_devices(name):
    from benchmarks.parallel_gains import MODELS

    model = MODELS[name](width=256, words=1000) if name == "transformer" else MODELS[name]()
    plan = assay.keras.plan(model, Cluster(64, nodes=4), 64)
    assert plan.least_seconds <= plan.seconds < plan.data_parallel_seconds
