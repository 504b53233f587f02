"""Each case gives a function and changes to what it reads. Plain Python is the oracle after each change."""

import builtins
import collections
import enum
import functools
import sys
import textwrap
import threading
import types
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import assay

X = np.arange(1.0, 5.0)

# A program that defines `f(x)`, then statements that each change its answer.
CASES = {
    "global": ("k = 2\ndef f(x): return x * k", "k = 3", "k = 4", "k = 0.5", "k = np.ones(4)"),
    "shadowed builtin": ("def f(x): return abs(x)", "abs = np.negative"),
    "module alias": ("xp = np\ndef f(x): return xp.abs(x)", "xp = SimpleNamespace(abs=np.negative)"),
    "ufunc": ("act = np.square\ndef f(x): return act(x)", "act = np.negative", "act = lambda x: x + 1"),
    "captured array": (
        "w = np.ones(4)\ndef f(x): return x * w",
        "w[1] = 5",
        "w = w * 2",
        "w.resize(4, 1, refcheck=False)",
    ),
    "arithmetic on captured": ("w = np.ones(4)\ndef f(x): return x + (w * 2).sum() + w[0]", "w += 1"),
    "read-only view": (
        "b = np.ones(4); w = b[:]; w.flags.writeable = False\ndef f(x): return x * w",
        "b[0] = 7",
    ),
    "constant": (
        "w = assay.constant(np.ones(4))\ndef f(x): return x * w",
        "w = assay.constant(w * 2)",
        "w = assay.constant(w * 2)",
    ),
    "numpy scalar": ("k = np.float32(2)\ndef f(x): return x * k", "k = np.float32(3)"),
    "closure": (
        "def make(k):\n    def put(v):\n        nonlocal k; k = v\n    return (lambda x: x * k), put\n"
        "f, put = make(2)",
        "put(3)",
        "put(np.zeros(4))",
    ),
    "helper": ("def g(x): return x + 1\ndef f(x): return g(x)", "def g(x): return x + 2"),
    "helper's code": (
        "def g(x): return x + 1\ndef f(x): return g(x)",
        "g.__code__ = (lambda x: -x).__code__",
    ),
    "own code": ("def f(x): return x + 1", "f.__code__ = (lambda x: -x).__code__"),
    "helper's closure": (
        "make = lambda k: lambda x: x * k\ng = make(2)\ndef f(x): return g(x)",
        "g = make(3)",
    ),
    "helper's globals": (
        "k = 2\ndef g(x): return x * k\ndef f(x): return g(x)",
        "k = 3",
        "g = types.FunctionType(g.__code__, {'k': 9})",
    ),
    "inner function": ("k = 2\ndef f(x): return sum((lambda: x * k)() for _ in range(2))", "k = 3"),
    "generator": ("k = 2\ndef g(x):\n    yield x\n    yield x * k\ndef f(x): return sum(g(x))", "k = 3"),
    "recursion": ("k = 2\ndef f(x, n=2): return f(x * k, n - 1) if n else x", "k = 3"),
    "decorated": (
        "k = 2\n@functools.wraps(np.square)\ndef g(*args): return np.square(*args) * k\n"
        "def f(x): return g(x)",
        "k = 3",
    ),
    "default": ("def f(x, k=2): return x * k", "f.__defaults__ = (3,)"),
    "keyword default": ("def f(x, *, k=2): return x * k", "f.__kwdefaults__['k'] = 3"),
    "default array": ("w = np.ones(4)\ndef f(x, w=w): return x * w", "w += 1"),
    "function attribute": ("def f(x): return x * f.k\nf.k = 2", "f.k = 3"),
    "partial": (
        "g = functools.partial(lambda x, k: x * k, k=2)\ndef f(x): return g(x)",
        "g.keywords['k'] = 3",
    ),
    "dict item": (
        "d = {'a': {'b': 2}}\ndef f(x): return x * d['a']['b']",
        "d['a']['b'] = 3",
        "d['a'] = {'b': 4}",
    ),
    "absent key": ("d = {}\ndef f(x): return x * d.get('k', 2)", "d['k'] = 3", "d.clear()"),
    "dict order": (
        "d = {'a': 1.0, 'b': 2.0}\ndef f(x): return [x * v for v in d.values()]",
        "d['a'] = d.pop('a')",
        "d['c'] = 3.0",
    ),
    "int keys": ("d = {1: 2.0}\ndef f(x): return [x * k + v for k, v in d.items()]", "d = {2: 2.0}"),
    "keywords": (
        "d = {'k': 2}\ndef g(x, k, j=0): return x * k + j\ndef f(x): return g(x, **d)",
        "d['j'] = 1",
    ),
    "defaultdict": ("d = collections.defaultdict(int, k=2)\ndef f(x): return x * d['k']", "d['k'] += 1"),
    "dict subclass": (
        "class D(dict):\n    __getattr__ = dict.__getitem__\nd = D(k=2, j=1)\n"
        "def f(x): return x * d.k + d['j']",
        "d['k'] = 3",
        "d['j'] = 3",
    ),
    "function as key": (
        "g = lambda: 0; h = lambda: 0; d = {g: 2, h: 3}\ndef f(x): return x * d[g]",
        "g = h",
    ),
    "list item": ("a = [1, 2]\ndef f(x): return x * a[-1]", "a[1] = 3", "a.append(4)"),
    "list length": ("a = []\ndef f(x): return sum(a, x) if a else -x", "a.append(1.0)", "a.append(X)"),
    "list as array": ("a = [1, 2, 3, 4]\ndef f(x): return x * a", "a[0] = 5", "a[1] = 0.5"),
    "list in tuple": ("t = (1, [2])\ndef f(x): return x * t[1][0]", "t[1][0] = 3"),
    "layers": ("a = [np.square]\ndef f(x): return functools.reduce(lambda y, g: g(y), a, x)", "a += a"),
    "set": ("s = {'a'}\ndef f(x): return x if 'b' in s else -x", "s.add('b')"),
    "namespace": ("o = SimpleNamespace(k=2)\ndef f(x): return x * o.k", "o.k = 3", "vars(o)['k'] = 4"),
    "vars": ("o = SimpleNamespace(k=2)\ndef f(x): return x * sum(vars(o).values())", "o.j = 3"),
    "absent attribute": (
        "class C: pass\no = C()\ndef f(x): return x * getattr(o, 'k', 2)",
        "C.k = 3",
        "o.k = 4",
        "del o.k, C.k",
    ),
    "class attribute": ("class C: k = 2\ndef f(x): return x * C.k", "C.k = 3"),
    "through __class__": ("class C: k = 2\no = C()\ndef f(x): return x * o.__class__.k", "C.k = 3"),
    "through type": ("class C: k = 2\no = C()\ndef f(x): return x * type(o).k", "C.k = 3"),
    "slots": ("class C: __slots__ = ('k',)\no = C(); o.k = 2\ndef f(x): return x * o.k", "o.k = 3"),
    "thread-local": ("o = threading.local(); o.k = 2\ndef f(x): return x * o.k", "o.k = 3"),
    "property": (
        "j = 1\nclass C:\n    n = 2\n    k = property(lambda self: self.n * j)\no = C()\n"
        "def f(x): return x * o.k",
        "o.n = 3",
        "j = 2",
        "C.k = property(lambda self: 11)",
        "C.k = 12",
    ),
    "descriptor": (
        "class D:\n    def __get__(self, o, c): return self.v\nd = D(); d.v = 2\nclass C: k = d\no = C()\n"
        "def f(x): return x * o.k",
        "d.v = 3",
    ),
    "__getattr__": (
        "d = {'k': 2}\nclass C:\n    def __getattr__(self, name): return d[name]\no = C()\n"
        "def f(x): return x * o.k",
        "d['k'] = 3",
        "o.k = 4",
    ),
    "method": (
        "class B:\n    def g(self, x): return x + 1\nclass C(B): pass\no = C()\ndef f(x): return o.g(x)",
        "B.g = lambda self, x: x + 2",
        "C.g = lambda self, x: x + 3",
        "o.g = lambda x: x + 4",
        "o = B()",
    ),
    "bound method": (
        "class C:\n    k = 2\n    def g(self, x): return x * self.k\no = C(); g = o.g\ndef f(x): return g(x)",
        "o.k = 3",
        "g = C().g",
    ),
    "static and class methods": (
        "j = 1\nclass C:\n    k = 2\n    g = classmethod(lambda c: c.k)\n    h = staticmethod(lambda: j)\n"
        "def f(x): return x * C.g() + C().h()",
        "C.k = 3",
        "j = 2",
    ),
    "super": (
        "k = 2\nclass B:\n    def g(self, x): return x * k\nclass C(B):\n"
        "    def g(self, x): return super().g(x) + 1\nf = C().g",
        "k = 3",
        "B.g = lambda self, x: -x",
    ),
    "operators": (
        "k = 2\nclass C:\n    def __getitem__(self, i): return k * i\n"
        "    def __call__(self, x): return x + k\n"
        "o = C()\ndef f(x): return o(x) * o[2]",
        "k = 3",
        "C.__call__ = lambda self, x: x",
    ),
    "object made inside": (
        "k = 2\nclass C:\n    j = 1\n    def __init__(self, x): self.y = x * k\n"
        "    def g(self): return self.y + self.j\ndef f(x): return C(x).g()",
        "k = 3",
        "C.j = 2",
    ),
    "named tuple's method": (
        "k = 2\nclass P(collections.namedtuple('P', 'a')):\n    def g(self): return self.a * k\n"
        "def f(x): return P(x).g()",
        "k = 3",
    ),
    "enum's method": (
        "k = 2\nclass E(enum.Enum):\n    A = 1\n    B = 2\n    def g(self): return self.value * k\n"
        "e = E.A\ndef f(x): return x * e.g() + (e == E.B)",
        "k = 3",
        "e = E.B",
    ),
    "enum member's attribute": (
        "E = enum.Enum('E', 'A'); E.A.k = 2\ndef f(x): return x * E.A.k",
        "E.A.k = 3",
    ),
    "named tuple's attribute": (
        "class P(collections.namedtuple('P', 'a')): pass\np = P(1)\ndef f(x): return x * getattr(p, 'k', 2)",
        "p.k = 3",
    ),
    "class without a module": (
        "k = 2\nclass P(collections.namedtuple('P', 'a')):\n    __module__ = 'builtins'; __slots__ = ()\n"
        "    def g(self): return k\np = P(1)\ndef f(x): return x * p.g()",
        "k = 3",
    ),
    "same object": (
        "a = SimpleNamespace(); b = SimpleNamespace()\ndef f(x): return x if a is b else -x",
        "b = a",
        "b = SimpleNamespace()",
    ),
    "equal objects": ("class C: pass\na = C(); b = C()\ndef f(x): return x if a in [b] else -x", "b = a"),
    "same array": ("w = X.copy()\ndef f(x): return x + 1 if x is w else -x", "w = X", "w = X.copy()"),
    "aliases part": (
        "a = b = SimpleNamespace(k=2)\ndef f(x): return x * a.k + b.k",
        "b = SimpleNamespace(k=3)",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_gives_the_new_answer(name, counted):
    program, *changes = CASES[name]
    modules = {module.__name__: module for module in (assay, collections, enum, functools, threading, types)}
    scope = {"__name__": "user", "np": np, "X": X, "SimpleNamespace": SimpleNamespace, **modules}
    exec(program, scope)
    fast, previous = assay.jit(scope["f"], strict=True), None
    for change in ["", *changes]:
        exec(change, scope)
        expected = scope["f"](X)
        assert repr(expected) != previous, "the change must show"
        previous = repr(expected)
        assert_equal(fast(X), expected)
        traces = counted("traces")
        assert_equal(fast(X), expected)
        assert counted("traces") == traces


def test_other_modules_and_imports_inside(tmp_path, monkeypatch):
    (tmp_path / "physics").mkdir()
    (tmp_path / "physics" / "__init__.py").write_text("")
    (tmp_path / "physics" / "units.py").write_text("G = 2.0\ndef pull(x): return x * G")
    source = """
        def force(x):
            import numpy
            from math import pi
            from .units import pull
            from . import units
            return numpy.negative(pull(x)) + units.G * pi
    """
    (tmp_path / "physics" / "laws.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        import physics.laws

        return physics.laws.force(x)

    fast = assay.jit(f, strict=True)
    try:
        np.testing.assert_allclose(fast(X), f(X))
        for name, value in [("G", 3.0), ("pull", np.square)]:
            setattr(sys.modules["physics.units"], name, value)
            np.testing.assert_allclose(fast(X), f(X))
    finally:
        for name in ("physics", "physics.units", "physics.laws"):
            sys.modules.pop(name, None)


def test_a_value_put_among_the_builtins(monkeypatch):
    fast = assay.jit(lambda x: x * INJECTED, strict=True)  # noqa: F821
    for value in (2, 3):
        monkeypatch.setattr(builtins, "INJECTED", value, raising=False)
        assert_array_equal(fast(X), X * value)


def test_changing_data_and_fresh_closures_need_no_new_variant(counted):
    fast = assay.jit(lambda x, step, settings: step(x) * settings["rate"], strict=True)
    for index in range(5):
        weights = X + index
        settings = {"rate": 0.5 * index, "unused": "x" * index, index: None}
        assert_array_equal(fast(X, lambda x, w=weights: x * w, settings), X * weights * 0.5 * index)
    assert counted("traces") == 1
