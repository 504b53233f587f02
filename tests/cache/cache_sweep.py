"""Runs random programs and graphs, and prints a digest of each outcome."""

import hashlib
import json
import warnings

import numpy as np
from programs.generator import random_program
from random_graphs import RandomGraph

import assay
from assay.compile import compile_graph
from assay.ir.text import parse_graph

# Loops and a branch round a host call and an error, with sizes that only the data gives.
REGIONS = """
def main(x: f64[n], y: f64[m], z: c128[n], limit: f64):
    def test(x: f64[n], limit: f64):
        total = reduce(x, kind='sum', axes=(0,))
        more = elementwise(total, limit, function='less')
        return more
    def body(x: f64[n], limit: f64):
        doubled = host_call(x, function=python('double'), title='double', results=(f64[n],))
        return doubled
    grown = while_loop(x, limit, test=test, body=body)
    def if_true(x: f64[n], y: f64[m]):
        a, b = host_call(x, y, function=python('join'), title='join',
                         results=(f64[k], f64[j]), new_sizes=('k', 'j'))
        total = reduce(a, kind='sum', axes=(0,))
        return total
    def if_false(x: f64[n], y: f64[m]):
        total = reduce(y, kind='sum', axes=(0,))
        fine = elementwise(total, total, function='equal')
        require(fine, raises='ValueError', message='not a number')
        return total
    first = reduce(y, kind='sum', axes=(0,))
    flag = elementwise(first, limit, function='less')
    total = cond(flag, grown, y, if_true=if_true, if_false=if_false)
    square = elementwise(z, z, function='multiply')
    def step(sum: f64, item: f64):
        more = elementwise(sum, item, function='add')
        return more, sum
    last, sums = loop(limit, x, body=step, length=n, carried=1, scanned=1)
    return grown, total, square, last, sums
"""
FUNCTIONS = {"double": lambda x: [2 * x], "join": lambda x, y: [np.append(x, y), y[1:]]}


def outcome(function, arguments):
    try:
        results = function(*arguments)
    except Exception as problem:
        return f"{type(problem).__name__}: {problem}"
    digest = hashlib.sha256()
    for x in map(np.asarray, [*(results if isinstance(results, tuple) else [results]), *arguments]):
        if x.dtype != object:
            digest.update(f"{x.dtype} {x.shape}".encode() + x.tobytes())
    return digest.hexdigest()


def main(count):
    warnings.simplefilter("ignore")
    outcomes = []
    for seed in range(count):
        check = "off" if seed % 4 else "first"
        program = random_program(seed, scale="small")
        jitted = assay.jit(program.function(), check=check)
        outcomes += [outcome(jitted, arguments) for arguments in program.argument_sets()]
        case = RandomGraph(seed, most_elements=20_000)
        call = compile_graph(case.graph, case.signature, check=check, strict=True).call
        outcomes.append(outcome(call, [*case.arguments(case.sizes)[0], *case.sizes.values()]))
    x = np.linspace(1, 2, 5)
    for check in ("off", "first"):
        call = compile_graph(parse_graph(REGIONS, FUNCTIONS), check=check, strict=True).call
        found = [outcome(call, [x, np.full(3, y), x * 1j + 1, np.array(50.0)]) for y in (1.0, 99.0, np.nan)]
        assert [":" in text for text in found] == [False, False, True], found
        outcomes += found
    print(json.dumps({"outcomes": outcomes, **assay.stats()}))
