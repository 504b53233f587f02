"""Whatever can change a library causes a rebuild, and a hit stays cheap."""

import dataclasses
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from native_support import answer, needs, python, rewrite_unnoticed, script, write

from assay import AssayWarning
from assay.native import build, builder, compiler, request
from assay.native.recipe import Recipe

pytestmark = [
    needs("gcc", "g++"),
    pytest.mark.usefixtures("cache_dir"),
    pytest.mark.filterwarnings("error::assay.AssayWarning"),
]

RETURNS_N = "int f() { return N; }"
USES_HEADER = f'#include "n.h"\n{RETURNS_N}'
CALLS_G = "int g(void); int f() { return g(); }"


def test_each_field_of_the_recipe_causes_a_rebuild(tmp_path, monkeypatch):
    source = "int f() { return 1; }"
    plan = builder.planned(request.checked(source, None, "c", None, (), None, (), ()))
    changes = {
        "name": "other",
        "language": "c++",
        "source": source + "\n",
        "source_file": str(write(tmp_path / "f.c", source)),
        "flags": (*plan.recipe.flags, "-g"),
        "link_flags": (),
        "directory": str(tmp_path),
        "compiler": (shutil.which("env"), *plan.recipe.compiler),
        "compiler_identity": "other",
        "processor": "other",
        "environment": {**plan.recipe.environment, "SOURCE_DATE_EPOCH": "1"},
        "framework": "jax",
        "framework_build": "other",
        "builder": "other",
    }
    assert {*changes, "inputs"} == {field.name for field in dataclasses.fields(Recipe)}
    assert builder.library_key(plan.recipe, {"h": "1"}) != builder.library_key(plan.recipe, {"h": "2"})
    for change in [{}, *({name: value} for name, value in changes.items())]:
        changed = plan._replace(recipe=dataclasses.replace(plan.recipe, **change))
        monkeypatch.setattr(builder, "planned", lambda _, changed=changed: changed)
        assert [build(source).cached for _ in range(2)] == [False, True], change


def test_each_argument_reaches_the_binary(tmp_path):
    source = "#ifndef N\n#define N __STDC_VERSION__\n#endif\n" + RETURNS_N
    header = write(tmp_path / "n.h", "#define N 3")
    cases = [
        ({"flags": ["-std=c99"]}, 199901),
        ({"flags": ["-std=c11"]}, 201112),
        ({"defines": {"N": 1}}, 1),
        ({"defines": {"N": 2}}, 2),
        ({"flags": ["-include", "n.h"], "include_dirs": [header.parent]}, 3),
    ]
    for cached in (False, True):
        assert [answer(source, **options) for options, _ in cases] == [(n, cached) for _, n in cases]


def test_the_compiler_sees_only_variables_that_are_in_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", 'exec gcc -DEXTRA=${UNKEYED:-0} "$@"')))
    source = "#include <n.h>\nint f() { return N + EXTRA; }"
    for n in (1, 2):
        monkeypatch.setenv("CPATH", str(write(tmp_path / str(n) / "n.h", f"#define N {n}").parent))
        monkeypatch.setenv("UNKEYED", str(100 * n))
        assert answer(source) == (n, False)
    monkeypatch.delenv("UNKEYED")
    assert answer(source) == (2, True)


def test_march_native_depends_on_the_processor(monkeypatch):
    def cached():
        return [answer("int f() { return 1; }", flags=flags)[1] for flags in ([], ["-march=native"])]

    assert cached() == [False, False]
    monkeypatch.setattr(compiler, "_cpu", lambda: "another")
    assert cached() == [True, False]


@pytest.mark.parametrize("option", ["-I", "-isystem", "-iquote"])
def test_nested_header_with_the_same_size_and_time(tmp_path, option):
    write(tmp_path / "inc/n.h", '#define INNER "../deep/inner.h"\n#include INNER')
    inner = write(tmp_path / "deep/inner.h", "#define N 1")
    flags = [option, tmp_path / "inc"]
    assert answer(USES_HEADER, flags=flags) == (1, False)
    rewrite_unnoticed(inner, "#define N 2")
    assert answer(USES_HEADER, flags=flags) == (2, False)
    rewrite_unnoticed(inner, "#define N 1")
    assert answer(USES_HEADER, flags=flags) == (1, True)


@pytest.mark.parametrize("edited", ["n.h", "f.c", "first/m.h"])
def test_edit_during_the_compile(tmp_path, monkeypatch, edited):
    source = write(tmp_path / "f.c", '#include "n.h"\n#include <m.h>\nint f() { return N + M; }')
    write(tmp_path / "n.h", "#define N 1")
    write(tmp_path / "second/m.h", "#define M 0")
    (tmp_path / "first").mkdir()
    new = {"n.h": "#define N 2", "f.c": "int f() { return 2; }", "first/m.h": "#define M 1"}[edited]
    edit = write(tmp_path / "edit", new)
    once = f'case "$*" in *-shared*) [ ! -e {edit} ] || mv {edit} {tmp_path / edited};; esac'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'gcc "$@" || exit\n{once}')))
    folders = [tmp_path / "first", tmp_path / "second"]
    assert [answer(source, include_dirs=folders) for _ in range(2)] == [(2, False), (2, True)]


def test_a_header_that_never_settles_is_not_cached(tmp_path, monkeypatch):
    header = write(tmp_path / "n.h", "#define N 1\n")
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'gcc "$@" && echo >> {header}')))
    for _ in range(2):
        with pytest.warns(AssayWarning, match="not cached.*n.h changed"):
            assert answer(USES_HEADER, include_dirs=[tmp_path]) == (1, False)


def test_a_new_header_shadows_the_old(tmp_path):
    source = write(tmp_path / "src/f.c", f'#include "lib/n.h"\n{RETURNS_N}')
    folders = [tmp_path / name for name in ("missing", "has_lib", "last")]
    write(tmp_path / "has_lib/lib/other.h", "")
    for n, folder in enumerate([*reversed(folders), source.parent]):
        write(folder / "lib/n.h", f"#define N {n}")
        assert answer(source, include_dirs=folders) == (n, False)
    write(folders[0] / "unrelated.h", "")
    assert answer(source, include_dirs=folders) == (3, True)


def test_a_new_header_shadows_a_nested_system_header(tmp_path):
    source = f"#include <stdio.h>\n#ifndef N\n#define N 1\n#endif\n{RETURNS_N}"
    folder = tmp_path / "inc"
    assert answer(source, include_dirs=[folder]) == (1, False)
    write(folder / "stdarg.h", "#undef N\n#define N 2\n#include_next <stdarg.h>")
    assert answer(source, include_dirs=[folder]) == (2, False)


def test_a_header_that_was_only_asked_about(tmp_path):
    source = f"#if __has_include(<opt.h>)\n#define N 2\n#else\n#define N 1\n#endif\n{RETURNS_N}"
    assert answer(source, include_dirs=[tmp_path]) == (1, False)
    write(tmp_path / "opt.h", "")
    assert answer(source, include_dirs=[tmp_path]) == (2, False)


def test_a_system_header_is_installed_again(tmp_path, monkeypatch):
    header = write(tmp_path / "system/n.h", "#define N 1")
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'exec gcc -isystem {header.parent} "$@"')))
    assert answer(USES_HEADER) == (1, False)
    write(header.parent / "unrelated.h", "")
    assert answer(USES_HEADER) == (1, True)
    time.sleep(0.02)  # a tick of the file system's clock
    write(tmp_path / "new.h", "#define N 2").replace(header)
    assert answer(USES_HEADER) == (2, False)


@pytest.mark.parametrize(
    "options", [{"flags": ["-Iinc"]}, {"include_dirs": ["inc"]}, {"flags": "-include inc/n.h -I inc"}]
)
def test_relative_path_from_another_directory(tmp_path, monkeypatch, options):
    for n, cached in [(1, False), (2, False), (1, True)]:
        monkeypatch.chdir(write(tmp_path / str(n) / "inc/n.h", f"#define N {n}").parent.parent)
        assert answer(USES_HEADER, **options) == (n, cached)


def test_without_relative_paths_the_directory_does_not_matter(tmp_path, monkeypatch):
    options = {"flags": ["-O3", "-std=c11", "-Wall", "-DN=1"], "link_flags": ["-lm"]}
    assert answer(RETURNS_N, **options) == (1, False)
    monkeypatch.chdir(tmp_path)
    assert answer(RETURNS_N, **options) == (1, True)


def make_g(folder, n):
    folder.mkdir(exist_ok=True)
    command = ["gcc", "-c", "-fPIC", "-x", "c", "-", "-o", folder / "g.o"]
    subprocess.run(command, input=f"int g() {{ return {n}; }}", text=True, check=True)
    (folder / "libmine.a").unlink(missing_ok=True)
    subprocess.run(["ar", "rcs", "libmine.a", "g.o"], cwd=folder, check=True)


@pytest.mark.parametrize("flags", ["g.o", "libmine.a", "-L. -lmine", "-Wl,-L,.,-l:libmine.a", "thin.a"])
def test_a_linked_file_changes(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    make_g(tmp_path, 1)
    subprocess.run(["ar", "rcsT", "thin.a", "g.o"], check=True)
    assert [answer(CALLS_G, link_flags=flags) for _ in range(2)] == [(1, False), (1, True)]
    make_g(tmp_path, 2)
    assert answer(CALLS_G, link_flags=flags) == (2, False)


def test_a_new_library_shadows_the_old(tmp_path):
    flags = [f"-L{tmp_path}/2", f"-L{tmp_path}/1", "-lmine"]
    for n in (1, 2):
        make_g(tmp_path / str(n), n)
        assert answer(CALLS_G, link_flags=flags) == (n, False)


def test_forced_include_response_file_and_embedded_file(tmp_path):
    header, data = write(tmp_path / "n.h", "#define N 1"), write(tmp_path / "data", "\1")
    inner = write(tmp_path / "inner", "-DM=10")
    flags = [f"@{write(tmp_path / 'outer', f'-include {header} @{inner}')}"]
    source = rf"""__asm__(".section .rodata\nblob: .incbin \"{data}\"\n.text");
        extern const char blob[] __attribute__((visibility("hidden")));
        int f() {{ return N + M + 100 * blob[0]; }}"""
    assert answer(source, flags=flags) == (111, False)
    for path, text, total in [(header, "#define N 2", 112), (inner, "-DM=20", 122), (data, "\2", 222)]:
        rewrite_unnoticed(path, text)
        assert answer(source, flags=flags) == (total, False)


@pytest.mark.parametrize("launcher", ["", "env", pytest.param("ccache", marks=needs("ccache"))])
def test_the_compiler_behind_a_name_changes(tmp_path, monkeypatch, launcher):
    program = script(tmp_path / "bin/mycc", 'exec gcc -DN=1 "$@"')
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("CC", f"{launcher} mycc")
    assert [answer(RETURNS_N) for _ in range(2)] == [(1, False), (1, True)]
    rewrite_unnoticed(program, program.read_text().replace("N=1", "N=2"))
    assert answer(RETURNS_N) == (2, False)
    monkeypatch.setenv("CC", f"{launcher} mycc -UN -DN=3")
    assert answer(RETURNS_N) == (3, False)


def test_the_linker_behind_the_compiler_changes(tmp_path):
    for options, cached in [("", False), ("", True), ("-s", False)]:
        script(tmp_path / "tools/ld", f'exec ld {options} "$@"')
        assert answer("int f() { return 1; }", flags=[f"-B{tmp_path}/tools"]) == (1, cached)


def test_a_damaged_library_is_rebuilt():
    source = "int f() { return 0x12345678; }"
    path = build(source, language="c").path
    data = path.read_bytes()
    damaged = data.replace(b"\x78\x56\x34\x12", b"\x79\x56\x34\x12")
    assert damaged != data
    rewrite_unnoticed(path, damaged)
    assert answer(source) == (0x12345678, False)


def test_one_compile_when_many_ask(tmp_path, monkeypatch):
    log = tmp_path / "log"
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'echo "$@" >> {log}; sleep 0.05; exec gcc "$@"')))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(answer, ["int f() { return 5; }"] * 8))
    assert sorted(results) == [(5, False)] + [(5, True)] * 7
    assert log.read_text().count("-shared") == 1


HEADERS = "stdio stdlib math complex pthread signal unistd netdb sys/socket sys/mman wchar time"
MANY_HEADERS = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
HIT = """
    import os, sys, time
    from assay.native import build
    os.access("BEGIN", 0)
    start = time.thread_time()
    library = build(sys.argv[1], language="c", include_dirs=[sys.argv[2]])
    print(library.cached, time.thread_time() - start)
    os.access("END", 0)
"""


@needs("strace")
def test_a_hit_is_cheap_however_many_system_headers(tmp_path):
    folder = write(tmp_path / "inc/n.h", "#define N 1").parent
    counts = []
    for source in (USES_HEADER, MANY_HEADERS + USES_HEADER):
        build(source, language="c", include_dirs=[folder])
        trace = ["strace", "-f", "-o", tmp_path / "log", "-e", "trace=%file,%process,getdents64"]
        assert python(HIT, source, folder, under=trace).startswith("True")
        calls = (tmp_path / "log").read_text().partition('"BEGIN"')[2].partition('"END"')[0]
        assert not re.search(r"execve|clone|fork", calls)
        counts.append(calls.count("\n"))
    assert 0 < counts[1] == counts[0] < 150 + len(os.get_exec_path())


@pytest.mark.full
def test_a_hit_takes_under_10_ms(tmp_path):
    folder, source = write(tmp_path / "inc/n.h", "#define N 1").parent, MANY_HEADERS + USES_HEADER
    build(source, language="c", include_dirs=[folder])
    assert any(float(python(HIT, source, folder).split()[1]) < 0.010 for _ in range(5))
