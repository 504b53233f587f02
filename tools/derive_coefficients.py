"""Derives every constant of the vector maths with mpmath, and rewrites the module that holds them.

Run `python tools/derive_coefficients.py`. It prints the error of each fit in units of roundoff.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from minimax import Curve, fit, rounded
from mpmath import mp

OUTPUT = Path(__file__).parent.parent / "src/assay/loops/maths/coefficients.py"
Entries = Iterator[tuple[str, list[float]]]


def polynomials(bits: int) -> Entries:
    """Each weight turns the polynomial's error into the relative error of the function that uses it."""
    single = bits == 32

    def entry(name: str, terms: int, low: Any, high: Any, curve: Curve, weight: Curve) -> Any:
        coefficients, error = fit(curve, weight, low, high, terms, bits)
        print(f"float{bits} {name}: {terms} terms, error {error:.3f}")
        return name, coefficients

    def odd(name: str, terms: int, high: Any, f: Curve) -> Any:
        """f(x) = x + x**3 p(x**2)"""

        def curve(z: Any) -> Any:
            return (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

        return entry(name, terms, 0, high**2, curve, lambda z: z**1.5 / f(mp.sqrt(z)))

    def exp_tail(r: Any) -> Any:
        return (mp.expm1(r) - r) / r**2

    def log_tail(r: Any) -> Any:
        return (mp.log1p(r) - r) / r**2

    def atanh_tail(z: Any) -> Any:
        return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def erfc_correction(t: Any) -> Any:
        x = 3 * (1 + t) / (1 - t)
        return (mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1) * 2 / (1 + t)

    r = 0.3467
    yield entry("exp", 5 if single else 10, -r, r, exp_tail, lambda r: r**2 / mp.exp(r))
    yield entry("expm1", 5 if single else 11, -r, r, exp_tail, lambda r: r**2 / mp.expm1(r))
    yield entry("exp2", 6 if single else 11, -0.5, 0.5, lambda r: (2**r - 1) / r, lambda r: r / 2**r)
    if not single:
        r /= table_length(bits)
        yield entry("exp near a point", 6, -r, r, lambda r: mp.expm1(r) / r, lambda r: r)
        yield "powers of 2", [rounded(2 ** (mp.mpf(i) / 16), bits) for i in range(table_length(bits))]

    z, step = 0.02945, 1 / (2 * table_length(bits) - 2)
    if single:
        yield entry("log", 8, -0.2929, 0.4143, log_tail, lambda f: f**2 / mp.log1p(f))
        r = 0.025
        yield entry("precise log near a point", 3, -r, r, lambda r: (log_tail(r) + 0.5) / r, lambda r: r**2)
    else:
        yield entry("log", 7, 0, z, atanh_tail, lambda z: z / 2)
    yield entry("log near a point", 3 if single else 8, -step, step, log_tail, lambda r: r)
    terms = 3 if single else 8
    yield entry("precise log", terms, 0, z, lambda z: (atanh_tail(z) - mp.mpf(2) / 3) / z, lambda z: z**2 / 2)
    yield entry("cbrt", 6, 0.35, 2.83, mp.cbrt, lambda x: 1 / mp.cbrt(x))

    yield odd("sin", 4 if single else 8, mp.pi / 2 + (0.01 if single else 0.001), mp.sin)
    yield odd("tan", 7 if single else 14, mp.pi / 4 + (0.01 if single else 0.001), mp.tan)
    yield odd("arcsin", 5 if single else 12, 0.5, mp.asin)
    yield odd("arctan", 6 if single else 13, 0.5625, mp.atan)
    yield odd("tanh", 5 if single else 11, 0.625, mp.tanh)

    terms = 7 if single else 13
    yield entry("erf", terms, 0, 1, lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1)
    terms, high = (7, 3) if single else (18, 5)
    yield entry("log erfc", terms, 0, high, lambda d: mp.log(mp.erfc(1 + d)), lambda d: mp.erfc(1 + d))
    terms, high = (10, 7.5 / 13.5) if single else (23, 24.5 / 30.5)
    yield entry("erfc", terms, -1, high, erfc_correction, lambda t: (1 + t) / 2)


def constants(bits: int) -> Entries:
    precision = 24 if bits == 32 else 53

    def two_parts(number: Any, high: float) -> list[float]:
        return [high, rounded(number - high, bits)]

    pairs = {"pi/2": mp.pi / 2, "1/ln2": 1 / mp.ln2, "1/ln10": 1 / mp.ln10, "2/3": mp.mpf(2) / 3}
    for name, number in pairs.items():
        yield name, two_parts(number, rounded(number, bits))
    # A short first part has an exact product with any exponent, or any number of eighth turns.
    yield "ln2 short", two_parts(mp.ln2, shortened(mp.ln2, bits))
    yield "log10(2) short", two_parts(mp.log10(2), shortened(mp.log10(2), bits))
    yield "pi/4 short", two_parts(mp.pi / 4, on_grid(mp.pi / 4, precision - 2))
    yield "pi/2 short", two_parts(mp.pi / 2, on_grid(mp.pi / 2, 4))
    parts: list[float] = []
    for _ in range(3):  # all positive, so that subtracting 0 times each keeps -0.0
        parts.append(float(mp.fadd(mp.pi - mp.fsum(parts), 0, prec=precision, rounding="d")))
    yield "pi in three", parts


def on_grid(number: Any, places: int) -> float:
    return float(mp.nint(number * 2**places) / 2**places)


def shortened(number: Any, bits: int) -> float:
    return on_grid(number, 16 if bits == 32 else 42)


def table_length(bits: int) -> int:
    """What two AVX-512 registers hold."""
    return 1024 // bits


def lucky_float(near: Any, curve: Curve, bits: int) -> float:
    """Gal's method: among the floats around `near`, the one where `curve` is closest to a float."""
    first = rounded(near, bits)
    spacing = float(np.spacing(np.array(first, f"f{bits // 8}")))
    candidates = (rounded(mp.mpf(first + i * spacing), bits) for i in range(-300, 301))
    return min(candidates, key=lambda x: abs((value := curve(mp.mpf(x))) - rounded(value, bits)))


def log_tables(bits: int) -> Entries:
    """For evenly spaced points from 1 to 2, an approximate inverse and minus its logarithm."""
    count = table_length(bits)
    points = [1 + mp.mpf(i) / (count - 1) for i in range(count)]

    def value(inverse: Any) -> Any:
        # Just below 1 the rounded ln 2 is subtracted from this, so it must carry the same error.
        return -mp.log(inverse) + (rounded(mp.ln2, bits) - mp.ln2 if inverse < 0.7 else 0)

    inverses = [1.0, *(lucky_float(1 / point, value, bits) for point in points[1:-1]), 0.5]
    yield "log inverses", inverses
    yield "log values", [rounded(value(inverse), bits) for inverse in inverses]
    if bits == 64:
        return

    inverses = [on_grid(1 / point, count.bit_length()) for point in points]
    highs = [shortened(-mp.log(inverse), bits) for inverse in inverses]
    yield "precise log inverses", inverses
    yield "precise log highs", highs
    yield "precise log lows", [rounded(-mp.log(x) - h, bits) for x, h in zip(inverses, highs, strict=True)]


def pieces(function: str, count: int, offset: float, shift: int, degree: int) -> Entries:
    """The tables that `assay.loops.maths.piecewise` reads."""
    f, limit = {"tanh": (mp.tanh, 9.0625), "erf": (mp.erf, 3.9375)}[function]  # from there on it rounds to 1
    slope = mp.diff(f, 0)
    slope_error = 0.0 if function == "tanh" else rounded(slope - rounded(slope, 32), 32)
    name = f"{function} in {count}"
    first, last = (int(np.float32(x).view(np.uint32)) >> shift for x in (offset, offset + limit))
    assert last - first < count
    rows, worst = [[0.0] * (degree + 2)] * count, 0.0
    for index in range(first, last + 1):
        low, high = (float(np.uint32(i << shift).view(np.float32)) - offset for i in (index, index + 1))
        low, high = max(low, 0), min(high, limit)
        # The last interval is centred on the limit, so that the function levels off at exactly 1.
        centre = 0.0 if index == first else limit if index == last else lucky_float((low + high) / 2, f, 32)
        value = rounded(f(centre), 32)
        terms, error = fit(
            lambda d, c=centre: (f(c + d) - f(c)) / d - (0 if c else slope_error),
            lambda d, c=centre: d / f(c + d),
            low - centre,
            high - centre,
            degree,
            32,
        )
        rows[index % count], worst = [centre, value, *terms], max(worst, error)
    print(f"float32 {name} pieces: error {worst:.3f}")
    yield f"{name} pieces", [limit, offset, shift, degree, slope_error]
    yield f"{name} centres", [row[0] for row in rows]
    for i in range(degree + 1):
        yield f"{name} terms {i}", [row[i + 1] for row in rows]


def piecewise_tables() -> Entries:
    yield from pieces("tanh", 32, offset=0.78125, shift=20, degree=4)
    yield from pieces("erf", 32, offset=1.53125, shift=19, degree=4)
    yield from pieces("tanh", 8, offset=0.75, shift=22, degree=7)
    yield from pieces("erf", 8, offset=1.5, shift=21, degree=6)


def wrapped(items: list[str], indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(", ".join(items) + ",", 110, initial_indent=margin, subsequent_indent=margin)


def main() -> None:
    lines = ['"""Constants of the vector maths. tools/derive_coefficients.py writes this file."""', ""]
    lines += [
        "# fmt: off",
        "# By name and float width.",
        "NUMBERS: dict[tuple[str, int], tuple[float, ...]] = {",
    ]
    for bits in (32, 64):
        entries = [*constants(bits), *polynomials(bits), *log_tables(bits)]
        for name, values in [*entries, *(piecewise_tables() if bits == 32 else ())]:
            items = [str(np.float32(value) if bits == 32 else value) for value in values]
            line = f'    ("{name}", {bits}): ({", ".join(items)}),'
            lines += (
                [line] if len(line) <= 110 else [f'    ("{name}", {bits}): (', *wrapped(items, 8), "    ),"]
            )
    with mp.workprec(1400):
        fraction = int(mp.floor(2 ** (64 * 19) / (2 * mp.pi)))
    words = [f"0x{(fraction >> (64 * i)) % 2**64:016X}" for i in reversed(range(20))]
    lines += ["}", "", "# The bits of 1 / (2 pi), from 64 places before the point.", "TURNS_PER_RADIAN = ("]
    OUTPUT.write_text("\n".join([*lines, *wrapped(words, 4), ")", ""]))


if __name__ == "__main__":
    main()
