"""A damaged denylist or file of results gives a clear error, or else one that can be used."""

import json

from damage import counts, damaged_bytes, damaged_tree, damaged_words, fuzz
from test_tuning_denylist import SAMPLE
from tuning_helpers import A, B, keep_candidates, kernel_of, product

import assay
from assay.tuning import export_results, import_results
from assay.tuning.denylist import read_denylist

DENYLIST = (
    SAMPLE + '\n[[deny]]\ncpu = ["znver3", "avx2"]\nllvm = "22.1"\ncandidate = "rows*"\nreason = "slow"\n'
)
WORDS = [
    '""',
    "[]",
    "{}",
    "[[1]]",
    "[{}]",
    "a.b",
    "true",
    "07:32:00",
    "0x" + "f" * 5000,
    "9" * 5000,
    '"[z-a]"',
]
WORDS += ['"[!"', '"' + "*a" * 200 + '"', '"""\n"""', "[" * 2000, '[{op = "conv", reason = "{"}]', "deny"]


@counts(200, 5000)
def test_a_damaged_denylist(seeds, tmp_path):
    def case(rng):
        words = damaged_words(DENYLIST, rng, WORDS).encode()
        data = damaged_bytes(DENYLIST.encode(rng.choice(["utf-8", "utf-16"])), rng)
        (tmp_path / "d.toml").write_bytes(data if rng.random() < 0.4 else words)
        for rule in read_denylist(tmp_path / "d.toml"):
            rule.is_for(["znver3"], "22.1.0"), rule.denies("matmul", "tile", "a" * 60)

    fuzz(case, seeds)


@counts(40, 1000)
def test_damaged_results(seeds, cache_dir, tmp_path, monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:2])
    monkeypatch.setenv("ASSAY_CHECK", "off")
    kernel_of()
    export_results(path := tmp_path / "results.json")
    whole = path.read_bytes()

    def case(rng):
        tree = json.dumps(damaged_tree(json.loads(whole), rng)).encode()
        path.write_bytes(damaged_bytes(whole, rng) if rng.random() < 0.3 else tree)
        import_results(path)
        export_results(path)
        report = assay.explain(assay.jit(product, tune=True), A, B)
        assert str(report) and report.kernels[0].chosen.startswith("register tile")

    fuzz(case, seeds)
