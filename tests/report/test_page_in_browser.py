"""The page in Chromium."""

import numpy as np
import pytest
from browser import CHROMIUM, Browser
from page_cases import MARKUP, X, named_with_markup, plan

import assay

pytestmark = [pytest.mark.full, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(chromium, tmp_path):
    """No page may raise, break its own policy, or ask for another file."""

    def opened(report):
        report.save(tmp_path / "r.html")
        chromium.open(tmp_path / "r.html")
        return chromium

    yield opened
    assert not chromium.seen("Runtime.exceptionThrown", "Log.entryAdded")
    assert len(chromium.seen("Network.requestWillBeSent")) == 1


@pytest.fixture(scope="module")
def report():
    return named_with_markup()


def test_every_part_is_drawn_and_names_stay_text(show, report):
    page = show(report)
    assert page.texts("h1") == [MARKUP] and not page.texts("img, b") and page.value("window.ran") is None
    assert page.texts(".line .text")[1].endswith("# </script><b>not bold</b>")
    assert page.texts(".line .tags") == ["", "k0 k1", "k2 host"]
    assert [len(page.texts(part)) for part in (".step", ".node", ".edge", ".dot", ".roof")] == [4, 4, 3, 3, 1]
    assert page.texts("#host-calls td")[::3] == ["numpy.fft.rfft", report.host_calls[0].reason]
    assert "reads its operands from memory" in page.texts("#refusals td")[0]
    inside = "(dot => dot.cx.baseVal.value > 54 && dot.cx.baseVal.value < 444 && dot.cy.baseVal.value < 260)"
    assert page.value(f"[...document.querySelectorAll('.dot')].every({inside})")


def test_the_keyboard_reaches_everything(show, report):
    page = show(report)

    def chosen():
        return page.texts(".step[aria-selected=true] .name")[0]

    page.press("Tab", "End", "Home")
    assert page.value("document.activeElement.id") == "source"
    first = chosen()
    page.press("Enter")  # the line's other kernel
    assert {first, chosen()} == {"kernel0", "kernel1"}
    page.press("/", *"matmul")
    assert page.texts(".step .name") == ["kernel1"]
    page.press("Enter")
    assert page.value("document.activeElement.id") == "steps" and chosen() == "kernel1"
    assert len(page.texts(".candidate")) == len(report.kernels[1].candidates)
    page.press("Tab", "End")
    assert page.texts("#detail-name") == ["numpy.fft.rffthost call"]
    page.press("Tab", "Tab", "Enter")  # the link to what it reads
    assert page.texts(".node.picked title") == ["k2  sum"]


def test_it_stays_quick_with_2000_kernels(show):
    def chain(x, w):
        for _ in range(2000):
            x = x @ w
        return x

    page = show(
        assay.explain(assay.jit(chain, check="off"), X[:16, :16].copy(), np.eye(16, dtype=np.float32))
    )
    assert len(page.texts(".step")) == len(page.texts(".dot")) == 2000

    def cpu_seconds():  # the clock would count the machine's other work
        page.value("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        metrics = page.ask("Performance.getMetrics")["metrics"]
        return next(x["value"] for x in metrics if x["name"] == "ThreadTime")

    page.ask("Performance.enable")
    start = cpu_seconds()
    page.open(page.path)
    page.value("document.getElementById('steps').focus()")
    loaded = cpu_seconds()
    for _ in range(10):
        page.press("ArrowDown")
        pressed = cpu_seconds()
    print(f"{loaded - start:.2f} s to load, {(pressed - loaded) / 10:.3f} s a key")
    assert loaded - start < 2 and (pressed - loaded) / 10 < 0.1


def test_pages_without_kernels(show):
    assert "2 devices" in show(plan()).texts("#plan dd")[0]
    page = show(assay.explain(lambda x: x if x.sum() > 0 else -x, X))
    assert "runs as plain Python" in page.texts(".notice")[0]
    page = show(assay.explain(assay.jit(lambda x: x + 1, device="gpu-sim"), X))
    assert "for a GPU" in page.texts("#roofline")[0]


def test_inside_a_notebook(chromium, report, tmp_path):
    (tmp_path / "n.html").write_text(f"<!DOCTYPE html><meta charset=utf-8>{report._repr_html_()}", "utf-8")
    chromium.open(tmp_path / "n.html")
    assert chromium.value("document.querySelector('iframe').contentDocument") is None
    (frame,) = (x for x in chromium.ask("Target.getTargets")["targetInfos"] if x["type"] == "iframe")
    with chromium.inside(frame["targetId"]):
        assert chromium.texts("h1") == [MARKUP] and len(chromium.texts(".dot")) == 3
