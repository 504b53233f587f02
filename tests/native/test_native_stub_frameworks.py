"""Flag discovery against small stand-ins for TensorFlow, built with each standard and ABI."""

import importlib
import shutil
import sys

import pytest
from native_support import needs, python, shared_library, write

from assay import AssayError, AssayWarning
from assay.native import build

pytestmark = [needs("g++"), pytest.mark.filterwarnings("error::assay.AssayWarning")]

ABI = "-D_GLIBCXX_USE_CXX11_ABI"
HEADER = """
#include <iosfwd>
#if __cplusplus >= 201703L
#include <string_view>
namespace absl { using string_view = std::string_view; }
#else
namespace absl { inline namespace lts_20230125 { struct string_view { const char *p; long n; }; } }
#endif
namespace tensorflow { int view(absl::string_view); int text(const std::string *); }
"""
LIBRARY = """
int tensorflow::view(absl::string_view) { return N; }
int tensorflow::text(const std::string *) { return 1; }
"""
OP = """
#include <stub.h>
extern "C" int f() { return tensorflow::view({}) + tensorflow::text(nullptr) + EXTRA; }
"""
MODULE = "from ctypes import CDLL as load_op_library\n"
REPORT = """
class sysconfig:
    get_compile_flags = lambda: {flags!r}
    get_link_flags = lambda: [{folder!r}, "-l:libtensorflow_framework.so.2"]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a stub, over any earlier one."""
    package = tmp_path / "site packages" / "tensorflow"
    package.parent.mkdir()
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=":")
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # so that the real one is put back

    def install(standard, abi, reported=None, n=1, extra=0):
        shutil.rmtree(package, ignore_errors=True)
        write(package / "include/stub.h", f"{HEADER}#define EXTRA {extra}\n")
        # The loader takes a library of a name that it knows for the same one, unless the soname differs.
        unique = f"libstub-{standard}-{abi}-{n}.so"
        flags = [f"-std=c++{standard}", f"{ABI}={abi}", f"-DN={n}", f"-Wl,-soname,{unique}"]
        library = shared_library(package / "libtensorflow_framework.so.2", HEADER + LIBRARY, *flags)
        (package / unique).symlink_to(library)
        report = REPORT.format(flags=[f"-I{package}/include", *(reported or ())], folder=f"-L{package}")
        write(package / "__init__.py", MODULE + ("" if reported is None else report))
        sys.modules.pop("tensorflow", None)
        importlib.invalidate_caches()
        return package

    return install


@pytest.mark.parametrize("abi", [0, 1])
@pytest.mark.parametrize("standard", [14, 17])
def test_flags_from_symbols_and_the_mend_for_wrong_ones(install, standard, abi):
    install(standard, abi)
    library = build(OP, framework="tensorflow")
    assert library.load().f() == 2
    assert ("absl" if standard == 14 else "std") + "::string_view" in library.flags[f"-std=c++{standard}"]
    assert "symbols of libtensorflow_framework.so.2" in library.flags[f"{ABI}={abi}"]

    for wrong, right, function in [
        (f"-std=c++{31 - standard}", f"-std=c++{standard}", "view"),
        (f"{ABI}={1 - abi}", f"{ABI}={abi}", "text"),
    ]:
        with pytest.warns(AssayWarning, match="conflicts"):
            library = build(OP, framework="tensorflow", flags=[wrong])
        with pytest.raises(AssayError) as caught:
            library.load()
        assert f"undefined symbol tensorflow::{function}(" in str(caught.value)
        assert f"build with flags=['{right}']" in str(caught.value)


def test_a_report_without_the_standard_is_completed(install):
    install(14, 0, reported=[f"{ABI}=0", "-DFROM_REPORT"])
    library = build(OP, framework="tensorflow")
    assert library.flags["-DFROM_REPORT"] == library.flags[f"{ABI}=0"] == "tf.sysconfig.get_compile_flags()"
    assert library.flags["-l:libtensorflow_framework.so.2"] == "tf.sysconfig.get_link_flags()"
    assert "symbols" in library.flags["-std=c++14"]
    assert library.load().f() == 2


def test_a_probe_finds_that_the_headers_need_more(install):
    write(install(17, 1) / "include/tensorflow/core/framework/op.h", "consteval int one() { return 1; }")
    assert "probe" in build(OP, framework="tensorflow").flags["-std=c++20"]


def test_conflicts_are_told_on_a_hit_too(install, cache_dir):
    install(17, 1, reported=[f"{ABI}=1", "--std=c++17"])
    for cached in (False, True):
        with pytest.warns(
            AssayWarning, match=r"ABI=0 \(defines=\) conflicts.*ABI=1 \(tf.sysconfig.*Yours is"
        ):
            library = build("int x;", framework="tensorflow", defines={ABI[2:]: 0})
        assert library.cached == cached
        assert f"{ABI}=1" not in library.command
    build("int x;", framework="tensorflow", flags=["-std=gnu++17", f"{ABI}=1"])  # these agree


def test_another_build_of_the_same_version(install, cache_dir):
    for options, result, cached in [
        ({}, 2, False),
        ({}, 2, True),  # the same build, installed again
        ({"n": 2}, 3, False),
        ({"n": 2, "extra": 10}, 13, False),  # only a header differs
    ]:
        install(14, 1, **options)
        library = build(OP, framework="tensorflow")
        assert (library.load().f(), library.cached) == (result, cached)


def test_only_the_shared_library_is_replaced(install, cache_dir):
    package = install(14, 1)
    assert "-std=c++14" in build(OP, framework="tensorflow").command
    shared_library(package / "libtensorflow_framework.so.2", HEADER + LIBRARY, "-std=c++17", "-DN=1")
    assert "-std=c++17" in build(OP, framework="tensorflow").command


def test_a_hit_imports_no_framework_and_opens_none_of_its_headers(install, cache_dir):
    install(14, 1, reported=[f"{ABI}=1"])
    build(OP, framework="tensorflow")
    code = """
        import sys
        from assay.native import build
        events = []
        sys.addaudithook(lambda event, details: events.append(f"{event} {details[:1]}"))
        library = build(sys.argv[1], framework="tensorflow")
        costly = [event for event in events if "stub.h" in event or "Popen" in event]
        print(library.cached, "tensorflow" in sys.modules, costly)
    """
    assert python(code, OP) == "True False []\n"


def test_missing_framework_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ModuleNotFoundError, match="pip install tensorflow"):
        build("int x;", framework="tensorflow")
