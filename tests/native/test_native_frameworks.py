"""Real ops for PyTorch, JAX and TensorFlow: with the framework's report of its flags, and without."""

import numpy as np
import pytest
from native_support import needs, python

from assay import AssayError, AssayWarning
from assay.native import build, reports

pytestmark = [needs("g++"), pytest.mark.filterwarnings("error::assay.AssayWarning")]

X = np.arange(5, dtype=np.float32)

TORCH = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>

at::Tensor scale(const at::Tensor &x) {
  at::Tensor y = x.contiguous().clone();
  for (int64_t i = 0; i < y.numel(); i++) y.data_ptr<float>()[i] *= FACTOR;
  return y;
}
TORCH_LIBRARY(scaling, m) { m.def("scale(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(scaling, CPU, m) { m.impl("scale", scale); }
"""

JAX = """
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;

ffi::Error scale(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  for (size_t i = 0; i < x.element_count(); i++) y->typed_data()[i] = FACTOR * x.typed_data()[i];
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    NAME, scale, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());
extern "C" void not_a_handler() { __builtin_trap(); }
"""

TENSORFLOW = """
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;

REGISTER_OP("AssayScale").Input("x: float").Output("y: float");

struct Scale : OpKernel {
  explicit Scale(OpKernelConstruction *context) : OpKernel(context) {}
  void Compute(OpKernelContext *context) override {
    const Tensor &x = context->input(0);
    Tensor *y;
    OP_REQUIRES_OK(context, context->allocate_output(0, x.shape(), &y));
    for (int64_t i = 0; i < x.NumElements(); i++) y->flat<float>()(i) = FACTOR * x.flat<float>()(i);
  }
};
REGISTER_KERNEL_BUILDER(Name("AssayScale").Device(DEVICE_CPU), Scale);
"""


def hidden_then_reported(monkeypatch, hide, source, framework, defines):
    """Builds without the framework's report, and gives that library and the one built with it."""
    options = {"framework": framework, "flags": ["-O0"], "defines": defines}
    with monkeypatch.context() as patch:
        hide(patch)
        hidden = build(source, **options)
    return hidden, build(source, **options)


def test_torch(monkeypatch, cache_dir):
    torch = pytest.importorskip("torch")
    tools = pytest.importorskip("torch.utils.cpp_extension")

    def hide(patch):
        patch.delattr(tools, "include_paths")
        patch.delattr(tools, "library_paths")
        patch.delattr(torch, "compiled_with_cxx11_abi")
        patch.setattr(reports, "_TORCH_CMAKE", "no such file")

    hidden, reported = hidden_then_reported(monkeypatch, hide, TORCH, "torch", {"FACTOR": 3})
    assert reported.cached  # so both ways gave the same command
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
    assert "symbols of libc10.so" in hidden.flags[abi]
    assert reported.flags[abi] == "torch.compiled_with_cxx11_abi()"
    assert hidden.load() is reported.load() is torch.ops.scaling
    np.testing.assert_array_equal(torch.ops.scaling.scale(torch.from_numpy(X)), 3 * X)


@pytest.mark.full
def test_torch_takes_new_code_for_the_same_namespace():
    pytest.importorskip("torch")
    code = """
        import sys, torch
        from assay import AssayError
        from assay.native import build

        def make(source, factor):
            return build(source, framework="torch", flags=["-O0"], defines={"FACTOR": factor})

        x = torch.ones(1)
        two, three = make(sys.argv[1], 2), make(sys.argv[1], 3)
        kept = two.load().scale.default
        print(kept(x).item(), three.load().scale(x).item(), kept(x).item(), two.load().scale(x).item())
        fragment = make(sys.argv[1].replace("TORCH_LIBRARY(", "TORCH_LIBRARY_FRAGMENT("), 4)
        print(fragment.load().scale(x).item())
        claim = torch.library.Library("scaling", "DEF")
        try:
            three.load()
        except AssayError as error:
            print("already defined scaling" in str(error), torch.ops.scaling.scale(x).item())
    """
    assert python(code, TORCH).split() == ["2.0", "3.0", "3.0", "2.0", "4.0", "True", "4.0"]


# In a process of its own: once JAX runs, it warns at every fork.
JAX_SESSION = """
    import sys, warnings, jax, numpy as np
    from assay.native import build

    def make(name, factor):
        defines = {"NAME": name, "FACTOR": factor}
        return build(sys.argv[1], framework="jax", flags=["-O0"], defines=defines)

    def call(target):
        x = np.ones(3, np.float32)
        return jax.jit(jax.ffi.ffi_call(target, jax.ShapeDtypeStruct(x.shape, x.dtype)))(x).tolist()

    report = jax.ffi.include_dir
    del jax.ffi.include_dir
    hidden = make("Scale", 2)
    jax.ffi.include_dir = report
    reported = make("Scale", 2)
    folder = "-I" + report()
    assert "package" in hidden.flags[folder] and reported.flags[folder] == "jax.ffi.include_dir()"
    assert reported.cached and any("probe" in origin for origin in reported.flags.values())
    assert hidden.load() == reported.load() == reported.load().Scale == "Scale"
    assert call("Scale") == call(reported.load()) == [2, 2, 2]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert call(make("Scale", 3).load()) == [3, 3, 3]
    print([str(warning.message) for warning in caught])
"""


def test_jax(cache_dir):
    pytest.importorskip("jaxlib")
    assert "the plain name still runs the earlier code" in python(JAX_SESSION, JAX)


def test_jax_without_a_handler():
    pytest.importorskip("jaxlib")
    library = build("void f() {}", language="c", framework="jax")
    assert library.address("f")
    with pytest.raises(AssayError, match="XLA_FFI_DEFINE_HANDLER_SYMBOL"):
        library.load()


@pytest.mark.full
def test_tensorflow(monkeypatch, cache_dir):
    tf = pytest.importorskip("tensorflow")

    def hide(patch):
        patch.setattr(tf.sysconfig, "get_compile_flags", None)
        patch.setattr(tf.sysconfig, "get_link_flags", None)

    hidden, reported = hidden_then_reported(monkeypatch, hide, TENSORFLOW, "tensorflow", {"FACTOR": 2})
    for flag in tf.sysconfig.get_compile_flags() + tf.sysconfig.get_link_flags():
        assert flag in reported.command
    assert not any("tf.sysconfig" in origin for origin in hidden.flags.values())
    np.testing.assert_array_equal(reported.load().assay_scale(X), 2 * X)
    assert reported.load() is reported.load()
    code = "import sys, tensorflow as tf; print(tf.load_op_library(sys.argv[1]).assay_scale([1.0]).numpy())"
    assert python(code, hidden.path) == "[2.]\n"

    changed = '#include "tensorflow/core/framework/op.h"\nREGISTER_OP(OP_LABEL).Input("x: float");'
    with pytest.raises(AssayError, match="can't replace an op"):
        build(changed, framework="tensorflow", flags=["-O0"], defines={"OP_LABEL": '"AssayScale"'}).load()
    np.testing.assert_array_equal(reported.load().assay_scale(X), 2 * X)


@pytest.mark.full
def test_tensorflow_with_the_wrong_abi():
    tf = pytest.importorskip("tensorflow")
    abi = tf.sysconfig.CXX11_ABI_FLAG
    source = '#include "tensorflow/core/framework/op.h"\nREGISTER_OP("AssayWrong").Input("x: float");'
    with pytest.warns(AssayWarning, match="conflicts"):
        library = build(source, framework="tensorflow", defines={"_GLIBCXX_USE_CXX11_ABI": 1 - abi})
    with pytest.raises(AssayError, match=rf"(?s)undefined symbol \w+::.*-D_GLIBCXX_USE_CXX11_ABI={abi}'\]"):
        library.load()
