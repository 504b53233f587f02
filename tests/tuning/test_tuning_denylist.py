"""The denylist, as people write and save it."""

import codecs

import pytest
from tuning_helpers import A, B, kernel_of, product

import assay
from assay.llvm.machine import host, llvm_version
from assay.tuning.denylist import read_denylist

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

SAMPLE = """# For the fleet
version = 1

[[deny]]
op = "matmul"
algorithm = "tile"
reason = "wrong in the café's build"
"""


def meaning(path):
    return [(rule.op, rule.algorithm, rule.reason, rule.location.line) for rule in read_denylist(path)]


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
        SAMPLE.encode("utf-16-le"),
        SAMPLE.encode("utf-32"),
        SAMPLE.encode("cp1252"),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.rstrip().encode(),
        SAMPLE.replace("version", "Version")
        .replace("deny", "DENY")
        .replace('op = "matmul', 'Op = " MatMul')
        .encode(),
        SAMPLE.replace("[[deny]]", "[deny]").replace('"tile"', "[\n  'TILE',\n]").encode(),
    ],
)
def test_it_is_read_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "deny.toml").write_bytes(data)
    assert meaning(path) == [(("matmul",), ("tile",), "wrong in the café's build", 4)]


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ('"tile"', "tile", 6, "not valid TOML"),
        ('build"\n', "build", 7, "not valid TOML"),
        ("algorithm", "algoritm", 6, "unknown key 'algoritm' (the nearest is 'algorithm')"),
        ('"matmul"', '"gemm"', 5, "unknown op 'gemm'"),
        ('"tile"', "3", 6, "must be text"),
        ('"tile"', "[]", 6, "must be text"),
        ('algorithm = "tile"', "llvm = 20.1", 6, "must be text"),
        ('algorithm = "tile"', 'llvm = ">=20"', 6, "must be a version"),
        ('algorithm = "tile"', 'OP = "conv"', 6, "given twice"),
        ('algorithm = "tile"', 'cpu = """\nop = 1\n"""\nsize = 4', 9, "unknown key 'size'"),
        ("version = 1", "version = 2\nfuture = true", 2, "newer than this Assay reads"),
        ("version = 1", 'version = "1"', 2, "must be the number 1"),
        ("version = 1", "", 1, "must start with `version = 1`"),
        ("[[deny]]", "[[entry]]", 4, "unknown table 'entry'"),
        ("[[deny]]", "", 5, "entries go under [[deny]]"),
        ("reason =", "#", 4, "needs a reason"),
        ('op = "matmul"\nalgorithm = "tile"', "", 4, "would deny everything"),
        (
            "[[deny]]",
            'deny = [\n{op = "conv", reason = "x"},\n{op = "x", reason = "x"}]\n[[Deny]]',
            6,
            "unknown op",
        ),
    ],
)
def test_a_mistake_is_reported_with_file_and_line(tmp_path, monkeypatch, old, new, line, words):
    (path := tmp_path / "deny.toml").write_text(SAMPLE.replace(old, new).replace("\n", "\r\n"), "utf-16")
    monkeypatch.setenv("ASSAY_DENYLIST", str(path))
    with pytest.raises(ValueError) as raised:
        assay.jit(product)(A, B)
    assert isinstance(raised.value, assay.AssayError)
    assert any(f"{path}:{line}: " in row and words in row for row in str(raised.value).splitlines())


def test_a_missing_file_and_a_misspelt_algorithm_are_not_ignored(deny):
    path = deny('algorithm = "tiles"')
    with pytest.warns(assay.AssayWarning, match=r"deny.toml:3: .*'tiles' \(the nearest is 'tile'\)"):
        kernel_of(tune=False)
    deny('algorithm = "row"')
    with pytest.raises(
        assay.AssayWarning, match=r"deny\.toml:3: .*'row'"
    ):  # as this module's filter makes it
        kernel_of(tune=False)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="ASSAY_DENYLIST"):
        kernel_of(tune=False)


@pytest.mark.parametrize(
    ("entry", "is_denied"),
    [
        ('algorithm = "Tile"', True),
        ('candidate = "Register tile of *"', True),
        ('op = "conv"\nalgorithm = "tile"', False),
        (f'algorithm = "tile"\ncpu = ["other", "{host().cpu.upper()}"]', True),
        ('algorithm = "tile"\ncpu = "other"', False),
        (f'algorithm = "tile"\nllvm = {llvm_version().split(".")[0]}', True),
        (f'algorithm = "tile"\nllvm = "{llvm_version()}"', True),
        (f'algorithm = "tile"\nllvm = "{llvm_version()[0]}"', False),
    ],
)
def test_entries_match_without_tuning(deny, entry, is_denied):
    path = deny(entry)
    kernel = kernel_of(tune=False)
    first = kernel.candidates[0]
    assert kernel.chosen.startswith("rows") == (first.status == "denylisted") == is_denied
    assert (first.message == f"no good ({path}:2)") == is_denied


def test_the_file_in_the_config_folder_is_part_of_the_key(cache_dir, tmp_path):
    usual = kernel_of(tune=False).chosen
    (folder := tmp_path / "config" / "assay").mkdir(parents=True)
    (folder / "denylist.toml").write_text(SAMPLE, "utf-8")
    report = assay.explain(product, A, B)
    assert report.kernels[0].chosen != usual and "café's build" in " ".join(str(report).split())
    (folder / "denylist.toml").write_text("# nothing\n")
    assert kernel_of(tune=False).chosen == usual


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('cpu = "AMD EPYC"', "assay doctor"),
        ('candidate = "tile"', "is an algorithm"),
        ('algorithm = "tile, rows"', "need a list"),
    ],
)
def test_an_entry_that_could_never_match_is_a_mistake(deny, entry, words):
    deny(entry)
    with pytest.raises(ValueError, match=f"deny.toml:3: .*{words}"):
        kernel_of(tune=False)
