"""Derives the numbers that generated C's functions need. As a script, it writes coefficients.h.

Each polynomial is a weighted least-squares fit at Chebyshev points, which comes close to minimax,
with the fewest terms that meet its tolerance. Coefficients are rounded one at a time, and the
later ones are fitted again to make up for that.
"""

import itertools
from pathlib import Path

from mpmath import mp, mpf

HEADER = Path(__file__).parents[3] / "backends/numpy/compiler/c/coefficients.h"
POINTS = 96


def rounded(x, digits):
    with mp.workprec(digits):
        return +x


def pieces(x, *lengths):
    """Numbers of so many binary digits each, whose sum is close to x."""
    found = []
    for digits in lengths:
        found.append(rounded(x - sum(found), digits))
    return found


def fit(function, weight, start, stop, digits, tolerance):
    """Coefficients from the constant up, with a weighted error below `tolerance` / 2 ** digits."""
    angles = [mp.pi * (i + 0.5) / POINTS for i in range(POINTS)]
    points = [start + (stop - start) * (1 + mp.cos(angle)) / 2 for angle in angles]
    targets = [weight(x) * function(x) for x in points]
    columns = [[weight(x) * x**n for x in points] for n in range(30)]

    def solve(columns, targets):
        products = [[mp.fdot(a, b) for b in columns] for a in columns]
        return list(mp.lu_solve(products, [mp.fdot(a, targets) for a in columns]))

    def is_close(coefficients):
        rows = zip(*columns[: len(coefficients)], strict=True)
        errors = [mp.fdot(row, coefficients) - y for row, y in zip(rows, targets, strict=True)]
        return max(map(abs, errors)) < tolerance / 2**digits

    count = next(n for n in range(2, 30) if is_close(solve(columns[:n], targets)))
    coefficients, left = [], targets
    for n in range(count):
        coefficients.append(rounded(solve(columns[n:count], left)[0], digits))
        left = [y - coefficients[n] * x for x, y in zip(columns[n], left, strict=True)]
    return coefficients


def polynomials(digits):
    """Name, what it approximates, function, weight, range and tolerance."""
    single = digits == 24
    half_ln2 = mp.ln2 / 2 + 1e-3
    widest = 0.96 if single else 0.786  # the reduction of a huge float32 overshoots pi / 4
    largest_ratio = (3 - 2 * mp.sqrt(2)) ** 2 + 1e-6  # of ((m - 1) / (m + 1)) ** 2 up to sqrt 2
    erf_end, erfc_end = (4, 10.1) if single else (6, 27.3)

    def odd(f, first=1):
        return lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - first) / z

    def twice_atanh(s):
        return 2 * mp.atanh(s)

    def scaled_erfc(t):
        x = 3 * (1 + t) / (1 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1

    # fmt: off
    return [
        ("exp", "exp(x) = 1 + x + x^2 p(x), for |x| <= ln 2 / 2",
         lambda x: (mp.expm1(x) - x) / x**2, abs, -half_ln2, half_ln2, 0.3),
        ("log", "2 atanh(s) = 2 s + s^3 p(s^2), for |s| <= 3 - 2 sqrt 2",
         odd(twice_atanh, 2), lambda z: z / 2, 0, largest_ratio, 0.1),
        ("long_log", "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 p(s^2), on the same range",
         lambda z: (odd(twice_atanh, 2)(z) - mpf(2) / 3) / z, lambda z: z * z / 2,
         0, largest_ratio, 1e-3 if single else 1e-4),
        ("sin", f"sin(x) = x + x^3 p(x^2), for |x| <= {widest}",
         odd(mp.sin), abs, 0, widest**2, 0.15),
        ("cos", f"cos(x) = 1 - x^2 / 2 + x^4 p(x^2), for |x| <= {widest}",
         lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z * z,
         0, widest**2, 0.1),
        ("asin", "asin(x) = x + x^3 p(x^2), for |x| <= 1 / 2", odd(mp.asin), abs, 0, 0.25, 0.2),
        ("atan", "atan(x) = x + x^3 p(x^2), for |x| <= 1", odd(mp.atan), abs, 0, 1, 0.2),
        ("erf", "erf(x) = x + x p(x^2), for |x| <= 1",
         lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1, 0, 1, 0.1),
        ("log_erfc", f"erf(x) = 1 - exp(p(x - 1)), for 1 <= x <= {erf_end}",
         lambda t: mp.log(mp.erfc(t + 1)), lambda t: mp.erfc(t + 1) + mpf(2) ** (4 - digits),
         0, erf_end - 1, 0.15),
        ("erfc", f"(1 + 2 x) exp(x^2) erfc(x) = 1 + p((x - 3) / (x + 3)), for 0 <= x <= {erfc_end}",
         scaled_erfc, lambda t: 1, -1, mpf(erfc_end - 3) / (erfc_end + 3), 0.3),
    ]
    # fmt: on


def constants(digits):
    """Each as a sum of two. The first of a logarithm of 2 is short, so its multiples are exact."""
    short = digits - (8 if digits == 24 else 11)
    return {
        "LN2": pieces(mp.ln2, short, digits),
        "LOG10_2": pieces(mp.log10(2), short, digits),
        "LOG2_E": pieces(1 / mp.ln2, digits, digits),
        "LOG10_E": pieces(1 / mp.ln10, digits, digits),
        "HALF_PI": pieces(mp.pi / 2, digits, digits),
        "TWO_THIRDS": pieces(mpf(2) / 3, digits, digits),
    }


def literal(x, digits=53):
    mantissa, exponent = float(x).hex().split("p")
    return f"{mantissa.rstrip('0').rstrip('.')}p{int(exponent)}{'f' * (digits == 24)}"


def polynomial_lines(digits):
    """Horner's rule on two terms at a time, which halves the chain of dependent steps."""
    kind, suffix = ("float", "f") if digits == 24 else ("double", "")
    for name, meaning, function, weight, start, stop, tolerance in polynomials(digits):
        terms = [literal(c, digits) for c in fit(function, weight, start, stop, digits, tolerance)]
        pairs = [f"MAD({b}, x, {a})" for a, b in zip(terms[::2], terms[1::2], strict=False)]
        highest = terms[-1] if len(terms) % 2 else pairs.pop()
        yield f"// {meaning}"
        yield f"PG_INLINE {kind} pg_{name}_fit{suffix}({kind} x) {{"
        yield f"    {kind} square = x * x, p = {highest};"
        yield from (f"    p = MAD(p, square, {pair});" for pair in reversed(pairs))
        yield "    return p;"
        yield "}"


def table_lines(name, meaning, rows, columns):
    """For each (a, b) of `rows`, 2^a 2 / pi less a multiple of 2^b, as a sum."""
    yield f"// {meaning}"
    yield f"static const double {name}[{len(rows)} * {columns}] = {{"
    for scale, modulus in rows:
        with mp.workprec(1400):
            multiples = mp.ldexp(2 / mp.pi, scale - modulus)
            row = pieces(mp.ldexp(multiples - mp.nint(multiples), modulus), *[53] * columns)
        yield f"    {', '.join(map(literal, row))},"
    yield "};"


def header():
    lines = ["// Written by tests/backends/numpy/derive_coefficients.py. Do not edit."]
    with mp.workprec(320):
        single, double = constants(24), constants(53)
        for name, (n, part) in itertools.product(single, enumerate(["HIGH", "LOW"])):
            both = f"{literal(single[name][n], 24)}, {literal(double[name][n])}"
            lines.append(f"#define {name}_{part} BY_WIDTH({both})")
        lines += ["", "#if WIDTH == 32", *polynomial_lines(24), ""]
        meaning = "A row sums to 2 / pi, less a multiple of 2^2, 2^-25, 2^-51 or 2^-77."
        rows = [(0, modulus) for modulus in (2, -25, -51, -77)]
        lines += table_lines("pg_quarter_turnsf", meaning, rows, 2)
        lines += ["#else", *polynomial_lines(53), ""]
        meaning = "Row j sums to 2^(32 j) 2 / pi, less a multiple of 2^53."
        lines += table_lines("pg_quarter_turns", meaning, [(32 * j, 53) for j in range(32)], 4)
        lines.append("#endif")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    HEADER.write_text(header())
