"""Programs for the page's tests, and a way to read a page's data."""

import json
import re

import numpy as np

import assay

MARKUP = '</script><img src=x onerror="window.ran=1"><!-- & {data}'
X, W = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((64, 48), (48, 32)))


def layer(x, w):
    hidden = np.tanh(x) @ w  # </script><b>not bold</b>
    return np.fft.rfft(hidden.sum(axis=0))


def named_with_markup():
    def function(x, w):
        return layer(x, w)

    function.__name__ = function.__qualname__ = MARKUP
    return assay.explain(assay.jit(function, check="off"), X, W)


def data_of(report, folder):
    report.save(folder / "r.html")
    text = (folder / "r.html").read_text("utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])


def plan():
    def step(w, x):
        return w - 0.1 * assay.grad(lambda w: (np.tanh(x @ w) ** 2).sum())(w)

    arguments = np.zeros((512, 512), np.float32), np.zeros((1024, 512), np.float32)
    cluster = assay.parallel.Cluster(devices=2)
    return assay.parallel.search(step, *arguments, cluster=cluster, state="w", batch="x")
