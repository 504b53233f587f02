"""CUDA is compiled and loaded. No kernel is launched."""

import ctypes

import pytest
from native_support import needs, shared_library, write

from assay import AssayError
from assay.native import build, nvcc

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

SOURCE = """
#include "n.h"
__global__ void fill(float *x) { x[threadIdx.x] = N; }
extern "C" void launch(float *x) { fill<<<1, 32>>>(x); }
extern "C" int f() { return N; }
"""


@needs("nvcc", "g++")
def test_compiles_and_sees_a_changed_header(tmp_path, cache_dir):
    source = write(tmp_path / "op.cu", SOURCE)
    for n, cached in [(1, False), (1, True), (2, False)]:
        write(tmp_path / "n.h", f"#define N {n}")
        library = build(source, language="cuda", link_flags=["-Wl,-z,defs"])
        assert (library.load().f(), library.cached) == (n, cached)
    assert b".nv_fatbin" in library.path.read_bytes()


@needs("nvcc", "g++")
def test_nothing_reaches_the_shell_in_nvcc(tmp_path, cache_dir):
    folder, text = tmp_path / """a b,'c' "d" $HOME #ü""", "$HOME, `id`"
    source = write(folder / "my op.cu", SOURCE + 'int g();\nextern "C" auto text() { return g() + TEXT; }')
    write(folder / "n.h", "#include <m.h>")
    header = write(folder / "inc/m.h", "#define N 1")
    shared_library(folder / "libmine.so", "int g() { return 0; }", "-Wl,-soname,libassay-g.so")
    (folder / "libassay-g.so").symlink_to("libmine.so")
    options = {"defines": {"TEXT": f'"{text}"'}, "include_dirs": [header.parent], "language": "cuda"}
    for n, cached in [(1, False), (1, True), (2, False)]:
        header.write_text(f"#define N {n}")
        library = build(source, link_flags=[f"-L{folder}", "-lmine"], **options)
        assert (library.load().f(), library.cached) == (n, cached)
    library.load().text.restype = ctypes.c_char_p
    assert library.load().text().decode() == text


def test_a_flag_that_nvcc_would_expand_is_refused():
    with pytest.raises(AssayError, match="to a shell"):
        nvcc.translated(["-Xcompiler", "-fdebug-prefix-map=$HOME=."], [], "op")
