import copy
import functools
import inspect
import operator
import pickle
import subprocess
import sys
import typing
from importlib import metadata
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import assay

X = np.arange(4.0)


def plain(x, scale=2.0):
    """Scales."""
    return x * scale


@assay.jit
def decorated(x):
    return x + 1


class Model:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return x * self.gain

    @assay.jit(strict=True)
    def forward(self, x):
        return x * self.gain

    @assay.jit(strict=True)
    @staticmethod
    def double(x):
        return x * 2

    @classmethod
    @assay.jit(strict=True)
    def named(cls, x):
        return x * len(cls.__name__)


def bare(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(parameters))


SIGNATURES = {
    "bincount": "(x, weights=None, minlength=None, maxlength=None, dtype=None, axis=None, "
    "binary_output=False)",
    "cond": "(pred, if_true, if_false, *operands)",
    "constant": "(array)",
    "custom_gradient": "(fn)",
    "custom_op": "(library, symbol, *, result, gradient=None, reference=None)",
    "explain": "(fn, /, *args, **kwargs)",
    "grad": "(fn, argnums=0, has_aux=False)",
    "jit": "(fn=None, *, check=None, tune=False, strict=False, device='cpu', static=())",
    "scan": "(step, carry, xs=None, *, length=None, reverse=False)",
    "stats": "()",
    "stop_gradient": "(x)",
    "value_and_grad": "(fn, argnums=0, has_aux=False)",
    "vmap": "(fn, in_axes=0, out_axes=0)",
    "while_loop": "(test, body, state)",
    "keras.explain": "(model, x, y=None)",
    "keras.gradients": "(fn, variables)",
    "keras.plan": "(model, cluster, batch_size, *, x=None, y=None, time_limit=10.0)",
    "native.build": "(source, *, name=None, language='c++', framework=None, flags=(), defines=None, "
    "include_dirs=(), link_flags=())",
    "nn.attention": "(q, k, v, *, mask=None, causal=False, scale=None)",
    "nn.avg_pool": "(x, window, *, stride=None, padding=0, dilation=1, ceil_mode=False, "
    "count_include_pad=True)",
    "nn.conv": "(x, w, *, stride=1, padding=0, dilation=1, groups=1)",
    "nn.conv_transpose": "(x, w, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1)",
    "nn.gelu": "(x, *, approximate=False)",
    "nn.layer_norm": "(x, weight=None, bias=None, *, axis=-1, eps=1e-05)",
    "nn.log_softmax": "(x, axis=-1)",
    "nn.max_pool": "(x, window, *, stride=None, padding=0, dilation=1, ceil_mode=False)",
    "nn.rms_norm": "(x, weight=None, *, axis=-1, eps=1e-06)",
    "nn.softmax": "(x, axis=-1)",
    "nn.top_k": "(x, k)",
    "onnx.InferenceSession": "(path_or_bytes, sess_options=None, providers=None, provider_options=None, *, "
    "check=None, tune=False, strict=False, device=None, disabled_optimizers=None, enable_fallback=True, "
    "read_config_from_model=False)",
    "onnx.get_available_providers": "()",
    "onnx.get_device": "()",
    "onnx.set_default_logger_severity": "(severity)",
    "parallel.gather": "(tree)",
    "parallel.jit": "(fn, *, plan=None, state=(), batch=())",
    "parallel.search": "(fn, *args, cluster, state=(), batch=(), time_limit=10.0)",
    "torch.backend": "(module, example_inputs, *, mode=None, options=None)",
    "torch.explain": "(fn, /, *args, **kwargs)",
    "tuning.add_candidate": "(op, name, fn)",
    "tuning.export_results": "(path)",
    "tuning.import_results": "(path)",
    "tuning.remove_candidate": "(op, name)",
}
PACKAGES = ["keras", "native", "nn", "onnx", "parallel", "torch", "tuning"]
# Their members are ONNX Runtime's or ONNX's, with which the tests of the front end compare them.
ONNX_NAMES = "ExecutionMode ExecutionOrder GraphOptimizationLevel ModelMetadata NodeArg "
ONNX_NAMES += "RunOptions SessionOptions backend"


def test_public_names_and_signatures_are_pinned():
    inner = [f"{package}.{name}" for package in PACKAGES for name in getattr(assay, package).__all__]
    others = ["AssayError", "AssayWarning", "__version__", "native.Library", *PACKAGES]
    others += ["parallel.Cluster", "parallel.Plan"]
    others += [f"onnx.{name}" for name in ONNX_NAMES.split()]
    assert sorted([*assay.__all__, "keras", "onnx", "torch", *inner]) == sorted([*SIGNATURES, *others])
    assert {name: bare(operator.attrgetter(name)(assay)) for name in SIGNATURES} == SIGNATURES
    visible = {name for name, value in vars(assay).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert visible == set(assay.__all__) - {"__version__", *PACKAGES}
    assert set(assay.stats()) == {"traces", "compiles", "cache_hits", "host_calls", "fallbacks"}
    assert assay.__version__ == metadata.version("assay")
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    assert all(f"assay.{name}" in page for name in (*assay.__all__, *PACKAGES))


def test_import_loads_nothing_heavy():
    code = "import sys, assay; print(*{'scipy', 'ml_dtypes', 'rich', 'numpy.random'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"check": "sometimes"}, ValueError, "check must be"),
        ({"tune": "yes"}, TypeError, "tune must be True or False"),
        ({"device": "tpu"}, ValueError, "device must be 'cpu', 'cuda'"),
        ({"device": "gpu-sim:sm_1"}, ValueError, "'sm_1' is not a GPU target"),
        ({"static": ("scales",)}, ValueError, "'scales', which is not a parameter"),
        ({"static": (1,)}, TypeError, "names of arguments"),
    ],
)
def test_bad_options(options, kind, words):
    with pytest.raises(kind, match=words) as caught:
        assay.jit(plain, **options)
    assert isinstance(caught.value, assay.AssayError)


def test_jit_needs_a_callable():
    with pytest.raises(TypeError, match="expected a function"):
        assay.jit(3)


def test_name_doc_and_signature_are_kept():
    fast = assay.jit(plain, check="off", device="cpu")
    assert (fast.__name__, fast.__doc__, fast.__module__) == ("plain", "Scales.", __name__)
    assert inspect.signature(fast) == inspect.signature(plain)


def test_annotations_are_those_of_the_function():
    def annotated(x: np.ndarray) -> float: ...

    assert typing.get_type_hints(assay.jit(annotated)) == {"x": np.ndarray, "return": float}
    assert inspect.get_annotations(assay.jit(functools.partial(annotated))) == {}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 3,
        functools.partial(plain, scale=3.0),
        Model(3.0),
        Model(3.0).__call__,
        assay.jit(Model(3)),
    ],
)
def test_kinds_of_callable(function):
    assert_array_equal(assay.jit(function, strict=True)(X), X * 3)


def test_a_numpy_function_itself():
    assert_array_equal(assay.jit(np.negative, strict=True)(X), -X)


def test_methods_share_one_variant_between_instances(counted):
    for gain in (2.0, 3.0):
        assert_array_equal(Model(gain).forward(X), X * gain)
    assert counted("compiles") == 1
    assert_array_equal(Model(1.0).double(X), X * 2)
    assert_array_equal(Model.named(X), X * 5)


def test_an_inner_jitted_function_is_inlined(counted):
    def outer(x, model):
        return model.forward(decorated(x)) + assay.jit(strict=True)(lambda y: -y)(x)

    assert_array_equal(assay.jit(outer, strict=True)(X, Model(2.0)), (X + 1) * 2 - X)
    assert counted("compiles") == 1


def test_pickling_and_copying():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    fast = assay.jit(plain, strict=True)
    fast(X)
    assert_array_equal(pickle.loads(pickle.dumps(fast))(X), X * 2)
    assert_array_equal(pickle.loads(pickle.dumps(Model(3.0).forward))(X), X * 3)
    model = Model(2.0)
    model.fast = assay.jit(model.__call__, strict=True)
    twin = copy.deepcopy(model)
    twin.gain = 5.0
    assert_array_equal(twin.fast(X), X * 5)


SCRIPT = """
import assay

@assay.jit(strict=True)
def doubled(x, times):
    return doubled(x * 2, times - 1) if times else x

class Model:
    @assay.jit(strict=True)
    def forward(self, x):
        return doubled(x, 2)
"""


@pytest.mark.parametrize("name", ["__main__", "registered"])
def test_cloudpickle_sends_the_code_that_its_receiver_lacks(name, monkeypatch):
    assert pickle.loads(cloudpickle.dumps(decorated)) is decorated
    script = ModuleType(name)
    with monkeypatch.context() as sender:
        sender.setitem(sys.modules, name, script)
        sender.setattr(cloudpickle.cloudpickle, "_PICKLE_BY_VALUE_MODULES", {"registered"})
        exec(SCRIPT, vars(script))
        assert pickle.loads(pickle.dumps(script.doubled)) is copy.deepcopy(script.doubled) is script.doubled
        sent = cloudpickle.dumps(script.Model())
    assert_array_equal(pickle.loads(sent).forward(X), X * 4)


def test_disable(monkeypatch, counted):
    monkeypatch.setenv("ASSAY_DISABLE", "1")
    seen = []
    assay.jit(seen.append, strict=True)(X)
    assert seen[0] is X
    assert counted("traces") == counted("fallbacks") == 0
    assert "ASSAY_DISABLE" in assay.explain(plain, X).fallback
