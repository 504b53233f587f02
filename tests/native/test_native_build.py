"""Arguments, awkward paths, errors and loading."""

import ctypes
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from native_support import answer, needs, python, script, shared_library, write
from warning_records import warned

from assay import AssayError, AssayWarning
from assay.native import build

pytestmark = [needs("gcc", "g++"), pytest.mark.filterwarnings("error::assay.AssayWarning")]

AWKWARD = ["a b", "it's", 'say "so"', "$HOME `id`", "#1: ü, 字", "back\\slash"]


def test_builds_and_runs_c_and_cpp():
    c = build("#include <math.h>\ndouble f(double x) { return cbrt(x); }", language="c")
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(c.address("f"))(27.0) == pytest.approx(3)
    cpp = build('template <int N> int twice() { return 2 * N; }\nextern "C" int f() { return twice<4>(); }')
    assert cpp.load().f() == 8
    assert cpp.load() is cpp.load()
    assert not cpp.cached
    assert ctypes.CDLL(cpp.path).f() == 8
    assert pickle.loads(pickle.dumps(cpp)).load().f() == 8
    assert cpp.digest != c.digest


def test_tells_where_each_flag_came_from(tmp_path):
    library = build("int f;", language="c", flags="-O3 -D 'A=1 + 1'", defines={"B": 2}, include_dirs=tmp_path)
    assert library.flags["-O3"] == library.flags["-D 'A=1 + 1'"] == "flags="
    assert library.flags["-DB=2"] == "defines="
    assert library.flags[f"-I{tmp_path}"] == "include_dirs="
    assert library.command.index("-O2") < library.command.index("-O3")
    assert "-DB=2" in str(library)


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=needs("clang"))])
def test_awkward_paths(tmp_path, cache_dir, monkeypatch, compiler):
    folder = tmp_path / " ".join(AWKWARD)
    monkeypatch.setenv("CC", str(script(folder / "my cc", f'exec {compiler} "$@"')))
    source = write(folder / "my $source.c", '#include "near.h"\n#include <far.h>\nint f() { return A + B; }')
    near, far = write(folder / "near.h", "#define A 1"), write(folder / "# inc" / "far.h", "#define B 10")
    options = {"include_dirs": [far.parent], "name": "an 'op' -$x"}
    assert [answer(source, **options) for _ in range(2)] == [(11, False), (11, True)]
    near.write_text("#define A 2")
    assert answer(source, **options) == (12, False)
    far.write_text("#define B 20")
    assert answer(source, **options) == (22, False)


def test_defines_stay_text():
    text = "$HOME `id` ; 'a' @b, ü"
    defines = {"TEXT": f'"{text}"', "YES": True, "BARE": None, "HALF": 0.5, "TWICE(x)": "(2 * (x))"}
    source = "const char *text() { return TEXT; } int f() { return TWICE(YES + BARE + HALF); }"
    loaded = build(source, language="c", defines=defines).load()
    loaded.text.restype = ctypes.c_char_p
    assert (loaded.text().decode(), loaded.f()) == (text, 5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_sources_as_editors_save_them(tmp_path, cache_dir, encoding):
    source, header = tmp_path / "op.c", tmp_path / "n.h"
    source.write_bytes('#include "n.h"\r\n// é\r\nint f() { return N; }'.encode(encoding))
    for n in (1, 2):
        header.write_bytes(f"#define N \\\r\n {n}\r\n".encode(encoding))
        assert answer(source) == (n, False)


def test_utf16_is_named(tmp_path):
    (tmp_path / "op.c").write_text("int f;", "utf-16")
    with pytest.raises(ValueError, match="UTF-16"):
        build(tmp_path / "op.c")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"source": b"int x;"}, TypeError, "str of code or a pathlib.Path"),
        ({"source": "ops/my op.cc"}, ValueError, r"pass pathlib.Path\('ops/my op.cc'\)"),
        ({"source": Path("/no/such.cc")}, FileNotFoundError, "/no/such.cc"),
        ({"name": "../../escape"}, ValueError, "can't be empty or a path"),
        ({"language": "rust"}, ValueError, "'c', 'c\\+\\+' or 'cuda'"),
        ({"framework": "tf"}, ValueError, "'tensorflow', 'torch', 'jax'"),
        ({"flags": [3]}, TypeError, "strings or paths"),
        ({"flags": "-D'x"}, ValueError, "pass a list"),
        ({"flags": ["-o", "elsewhere.so"]}, ValueError, "leave -o out"),
        ({"flags": ["-Wp,-MMD,x"]}, ValueError, "dependency file"),
        ({"flags": ["@/no/such"]}, FileNotFoundError, "response file"),
        ({"link_flags": ["helper.c"]}, ValueError, "second source"),
        ({"defines": ["A"]}, TypeError, "dict"),
        ({"defines": {"A -DB": 1}}, ValueError, "name of a macro"),
        ({"defines": {"A": "1\n2"}}, ValueError, "one line"),
    ],
)
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message) as caught:
        build(**{"source": "int x;", **options})
    assert isinstance(caught.value, AssayError)


def test_compile_error_shows_diagnostics_and_command():
    with pytest.raises(AssayError, match=r"(?s)broken\.cc:2:.*nowhere.*command: \S+ .*-DN=3"):
        build("\nint f() { return nowhere; }", name="broken", defines={"N": 3})


def test_compiler_warnings_are_shown():
    with warned("unused variable") as caught:
        build("int f() { int unused; return 0; }", flags=["-Wall"])
    assert caught[0].filename == __file__


def test_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-g++ -m64")
    with pytest.raises(FileNotFoundError, match=r"'no-such-g\+\+' was not found.*CXX"):
        build("int x;")
    for variable in ("CC", "CUDACXX", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"cc, gcc, clang.*set CC"):
        build("int x;", language="c")
    with pytest.raises(FileNotFoundError, match="nvcc"):
        build("int x;", language="cuda")


def test_address_says_why_a_function_is_missing():
    library = build(
        """extern "C" int puts(const char *);
        int forgot(void **) { return puts(""); }
        extern "C" __attribute__((visibility("hidden"), used)) int hidden() { return 0; }
        extern "C" { int data = 1; int present() { return 0; } }"""
    )
    for symbol, message in [
        ("forgot", r'forgot\(void\*\*\), mangled as _Z6forgotPPv; declare it extern "C"'),
        ("hidden", "static or hidden"),
        ("puts", "it exports present$"),  # though dlsym would find it
        ("data", "it exports present$"),
    ]:
        with pytest.raises(AssayError, match=message):
            library.address(symbol)


def test_a_rebuild_has_its_own_static_variables():
    source = (
        """inline int &value() { static int v = N; return v; }\nextern "C" int f() { return value()++; }"""
    )
    assert [build(source, defines={"N": n}).load().f() for n in (10, 20)] == [10, 20]


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100)])
def test_loads_after_its_entry_is_gone(cache_dir, damage):
    number = id(damage) % 1000
    library = build(f"int f() {{ return {number}; }}", language="c")
    assert library.path.parent == cache_dir
    damage(library.path)
    assert library.load().f() == number
    shutil.rmtree(cache_dir)
    assert ctypes.CDLL(library.path).f() == number


def test_works_when_the_cache_is_refused(cache_dir):
    cache_dir.mkdir()
    cache_dir.chmod(0o777)
    with pytest.warns(AssayWarning, match="refused"):
        assert answer("int f() { return 7; }") == (7, False)
    assert not os.listdir(cache_dir)


def test_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    python("from assay.native import build; assert build('int f() { return 1; }', language='c').load().f()")
    assert not os.listdir(tmp_path)


def test_undefined_symbols_are_explained(tmp_path):
    def failure(source, **options):
        with pytest.raises(OSError, match="undefined symbol") as caught:
            build(source, **options).load()
        assert isinstance(caught.value, AssayError)
        return str(caught.value)

    shared_library(tmp_path / "libhelp.so", 'int help(int x) { return x + 1; }\nextern "C" void plain() {}')
    source = 'int help(int);\nextern "C" int f() { return help(1); }'
    folder = [f"-L{tmp_path}"]
    message = failure(source, link_flags=folder)
    assert "undefined symbol help(int)" in message
    assert f"add link_flags={[*folder, '-lhelp']}" in message
    linked = [*folder, "-lhelp"]
    assert build(source, link_flags=linked).load().f() == 2
    assert "has help(int) instead" in failure(source.replace("(int)", "(long)"), link_flags=linked)
    assert 'within extern "C"' in failure("void plain(); void f() { plain(); }", link_flags=linked)
    assert "-fopenmp" in failure('extern "C" int omp_nothing(); int f() { return omp_nothing(); }')
    assert "framework='torch'" in failure("namespace c10 { int no(); } int f() { return c10::no(); }")


def test_fast_math_stays_inside_its_library():
    library = build("int one(void) { return 1; }", language="c", flags=["-ffast-math"])
    assert library.load().one() == 1
    assert sys.float_info.min / 4 * int("2") > 0


def test_a_mangled_function_is_explained_after_load_too():
    with pytest.raises(AttributeError, match='declare it extern "C"'):
        build("int one() { return 1; }").load().one()
