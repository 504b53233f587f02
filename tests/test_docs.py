"""The Python samples in the docs run, one page at a time."""

import re
import shutil
import warnings
from pathlib import Path

import pytest

import assay

ROOT = Path(__file__).parent.parent


NATIVE = pytest.param(
    "docs/native.md", marks=pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/numpy.md",
        "docs/transforms.md",
        "docs/nn.md",
        "docs/torch.md",
        "docs/keras.md",
        "docs/parallel.md",
        "docs/gpu.md",
        NATIVE,
    ],
)
def test_samples_run_and_compile(page):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    before = assay.stats()["compiles"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        exec(compile("\n".join(samples), page, "exec"), {"__name__": "sample"})
    assert assay.stats()["compiles"] > before


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, heading in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / file if file else page).read_text(errors="replace")  # it may be a picture
            headings = [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-")
                for h in re.findall(r"^#+ (.*)", text, re.M)
            ]
            assert not heading or heading in headings, f"{page.name}: {file}#{heading}"
