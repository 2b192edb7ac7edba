"""Fits the polynomials of src/kernels/vector_math.h and prints src/kernels/coefficients.h.

Usage: python tools/fit_vector_math.py | clang-format > src/kernels/coefficients.h

Each fit minimises the greatest relative error of the finished function. The float32 coefficients
are rounded one at a time, lowest first, and the rest are fitted again to make up for it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

SAMPLES = 600
REWEIGHTINGS = 200
HALF_LN2 = 0.3467
QUARTER_PI = 0.83  # with room for a quadrant that was rounded the wrong way at a large argument
ERF_RANGE = 4.0


def nodes(low: float, high: float) -> Array:
    """Chebyshev nodes, which leave out the ends and the middle, where a quotient may be 0 / 0."""
    angles = (np.arange(SAMPLES, dtype=np.float64) + 0.5) * math.pi / SAMPLES
    return (low + high) / 2 + (high - low) / 2 * np.cos(angles)


def minimax(basis: Array, target: Array) -> Array:
    """Lawson's iteration: least squares, reweighted towards the points of the greatest error."""
    norms = np.abs(basis).max(axis=0)
    weights = np.ones(len(target))
    for _ in range(REWEIGHTINGS):
        roots = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / norms * roots[:, None], target * roots)[0] / norms
        weights *= np.abs(basis @ solution - target) + 1e-30
        weights /= weights.sum()
    return np.asarray(solution, dtype=np.float64)


def fit(
    x: Array, exact: Array, known: Array | float, powers: Sequence[int], single: bool = True
) -> list[float]:
    """The c for which known + sum of c[i] * x ** powers[i] is closest to exact."""
    basis = np.stack([x**power / exact for power in powers], axis=1)
    target = (exact - known) / exact
    if not single:
        return [float(c) for c in minimax(basis, target)]
    coefficients = []
    for i in range(len(powers)):
        coefficients.append(float(np.float32(minimax(basis[:, i:], target)[0])))
        target = target - coefficients[-1] * basis[:, i]
    return coefficients


def apply(function: Callable[[float], float], x: Array) -> Array:
    return np.array([function(value) for value in x])


def erf_pieces(count: int, width: float, degree: int) -> list[list[float]]:
    """Piece n is a polynomial in x - n * width. The last reaches exactly 1 at ERF_RANGE."""
    pieces = []
    for n in range(count):
        d = nodes(-width / 2 if n else 0, width / 2)
        exact = apply(math.erf, d + n * width)
        if n == 0:
            pieces.append([0.0, *fit(d, exact, 0, range(1, degree + 1))])
        else:
            pieces.append(fit(d, exact, 0, range(degree + 1)))
    return pieces


def single_row(values: Sequence[float]) -> str:
    return "{" + ", ".join(f"{value:.8e}F" for value in values) + "}"


def print_polynomial(name: str, meaning: str, values: Sequence[float]) -> None:
    print(f"\n/* {meaning} */\nstatic const float {name}_terms[] = {single_row(values)};")


def print_double_polynomial(name: str, meaning: str, values: Sequence[float]) -> None:
    row = ", ".join(repr(value) for value in values)
    print(f"\n/* {meaning} */\nstatic const double {name}_terms[] = {{{row}}};")


def print_erf(count: int, width: float, degree: int) -> None:
    print(f"#define ERF_PIECE_WIDTH {width}F")
    rows = ", ".join(single_row(row) for row in zip(*erf_pieces(count, width, degree), strict=True))
    print(f"static const float erf_terms[][VECTOR_TABLE_ENTRIES] = {{{rows}}};")


def main() -> None:
    print("/* The coefficients of vector_math.h, lowest power first.")
    print(" * Printed by tools/fit_vector_math.py; change that, not this. */")
    print("#ifndef STATOR_KERNELS_COEFFICIENTS_H\n#define STATOR_KERNELS_COEFFICIENTS_H")
    print('\n#include "kernels/vector.h"')

    r = nodes(-HALF_LN2, HALF_LN2)
    print_polynomial("exp", "exp(r) = P(r)", [1, 1, *fit(r, np.exp(r), 1 + r, range(2, 7))])
    print_polynomial("short_exp", "exp(r) = P(r)", [1, *fit(r, np.exp(r), 1, range(1, 6))])
    print_polynomial("expm1", "expm1(r) = r + r^2 P(r)", fit(r, np.expm1(r), r, range(2, 7)))

    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    terms = [-0.5, *fit(f, np.log1p(f), f - f * f / 2, range(3, 11))]
    print_polynomial("log", "log(1 + f) = f + f^2 P(f)", terms)

    r = nodes(0, QUARTER_PI)
    print_polynomial("sin", "sin(r) = r + r^3 P(r^2)", fit(r, np.sin(r), r, [3, 5, 7]))
    terms = [1, -0.5, *fit(r, np.cos(r), 1 - r * r / 2, [4, 6, 8])]
    print_polynomial("cos", "cos(r) = P(r^2)", terms)

    s = nodes(0, 3 - 2 * math.sqrt(2))
    terms = fit(s, 2 * np.arctanh(s) / math.log(2), 0, [1, 3, 5, 7, 9], single=False)
    print_double_polynomial("log2", "log2((1 + s) / (1 - s)) = s P(s^2)", terms)
    r = nodes(-0.501, 0.501)
    terms = [1.0, *fit(r, np.exp2(r), 1, range(1, 7), single=False)]
    print_double_polynomial("exp2", "2^r = P(r)", terms)

    print("\n/* erf(n * ERF_PIECE_WIDTH + d) = P(d), with the coefficients of column n. */")
    print(f"#define ERF_RANGE {ERF_RANGE}F")
    print("#if VECTOR_TABLE_ENTRIES == 16")
    print_erf(16, 0.265625, 5)
    print("#else")
    print_erf(8, 0.546875, 7)
    print("#endif\n\n#endif")


if __name__ == "__main__":
    main()
