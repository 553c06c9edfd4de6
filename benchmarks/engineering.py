"""Classic problems of engineering design, whose optima lie on constraints.

The formulas and optima are those of the literature on constrained optimisation; `python -m
benchmarks.engineering` checks each optimum with a local solver.
"""

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution
from scipy.optimize import minimize

from benchmarks.problems import Problem

ROOT2 = np.sqrt(2)
PLATE = FloatDistribution(0.0625, 6.1875, step=0.0625)


def vessel(shell, head, r, length):
    return (
        0.6224 * shell * r * length
        + 1.7781 * head * r**2
        + shell**2 * (3.1661 * length + 19.84 * r)
    )


def vessel_limits(shell, head, r, length):
    volume = np.pi * r**2 * (length + 4 / 3 * r)
    return 0.0193 * r - shell, 0.00954 * r - head, 1 - volume / 1_296_000


def weld_limits(h, length, t, b):
    load, reach = 6000, 14
    arm = np.hypot(length, h + t) / 2
    direct = load / (ROOT2 * h * length)
    inertia = 2 * ROOT2 * h * length * (length**2 / 12 + (h + t) ** 2 / 4)
    twist = load * (reach + length / 2) * arm / inertia
    shear = np.sqrt(direct**2 + direct * twist * length / arm + twist**2)
    buckling = 4.013 * 30e6 * t * b**3 / 6 / reach**2 * (1 - t / 2 / reach * np.sqrt(30 / 48))
    bending = 6 * load * reach / (b * t**2)
    return shear / 13_600 - 1, bending / 30_000 - 1, h - b, 1 - buckling / load


def truss_limits(a, b):
    area = ROOT2 * a**2 + 2 * a * b
    return 2 * (ROOT2 * a + b) / area - 2, 2 * b / area - 2, 2 / (a + ROOT2 * b) - 2


def himmelblau_limits(a, b, c, d, e):
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    return u - 92, 90 - v, v - 110, 20 - w, w - 25


def spring_limits(wire, coil, turns):
    shear = (4 * coil**2 - wire * coil) / (12_566 * (coil * wire**3 - wire**4))
    return (
        1 - coil**3 * turns / (71_785 * wire**4),
        shear + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    )


def reducer(b, m, z, l1, l2, d1, d2):
    gears = 0.7854 * b * m**2 * (3.3333 * z**2 + 14.9334 * z - 43.0934)
    shafts = 7.4777 * (d1**3 + d2**3) + 0.7854 * (l1 * d1**2 + l2 * d2**2)
    return gears + shafts - 1.508 * b * (d1**2 + d2**2)


def reducer_limits(b, m, z, l1, l2, d1, d2):
    return (
        27 / (b * m**2 * z) - 1,
        np.hypot(745 * l1 / (m * z), 16.9e6**0.5) / (110 * d1**3) - 1,
        np.hypot(745 * l2 / (m * z), 157.5e6**0.5) / (85 * d2**3) - 1,
        5 * m / b - 1,
        (1.5 * d1 + 1.9) / l1 - 1,
        (1.1 * d2 + 1.9) / l2 - 1,
    )


def girder(h, b, web, flange):
    inner = h - 2 * flange
    return 5000 / (web * inner**3 / 12 + b * flange**3 / 6 + b * flange * (h - flange) ** 2 / 2)


def bulkhead(b, h, length, t):
    return 5.885 * t * (b + length) / (b + np.sqrt(abs(length**2 - h**2)))


def bulkhead_limits(b, h, length, t):
    span = 8.94 * (b + np.sqrt(abs(length**2 - h**2)))
    return (
        span - t * h * (0.4 * b + length / 6),
        2.2 * span ** (4 / 3) - t * h**2 * (0.2 * b + length / 12),
        0.0156 * b + 0.15 - t,
        0.0156 * length + 0.15 - t,
        h - length,
    )


# The search's settings were chosen on these.
TUNED_ON = {
    "Pressure vessel": Problem(
        vessel,
        [PLATE, PLATE, (10, 200), (10, 200)],
        [(0.8125, 0.4375, 42.098, 176.64)],
        vessel_limits,
    ),
    "Welded beam": Problem(
        lambda h, length, t, b: 1.10471 * h**2 * length + 0.04811 * t * b * (14 + length),
        [(0.125, 2), (0.1, 10), (0.1, 10), (0.1, 2)],
        [(0.20573, 3.47049, 9.03662, 0.20573)],
        weld_limits,
    ),
    "Three-bar truss": Problem(
        lambda a, b: 100 * (2 * ROOT2 * a + b), [(0.01, 1)] * 2, [(0.78868, 0.40825)], truss_limits
    ),
    "Cantilever": Problem(
        lambda *x: 0.0624 * sum(x),
        [(1, 15)] * 5,
        [(6.016, 5.309, 4.494, 3.501, 2.153)],
        lambda *x: (np.divide([61, 37, 19, 7, 1], np.power(x, 3)).sum() - 1,),
    ),
    "Himmelblau's": Problem(
        lambda a, b, c, d, e: 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40_792.141,
        [(78, 102), (33, 45), (27, 45), (27, 45), (27, 45)],
        [(78, 33, 29.9953, 45, 36.7758)],
        himmelblau_limits,
    ),
}
HELD_OUT = {
    "Spring": Problem(
        lambda wire, coil, turns: (turns + 2) * coil * wire**2,
        [(0.05, 0.2), (0.25, 1.3), (2, 15)],
        [(0.051689, 0.35672, 11.289)],
        spring_limits,
    ),
    "Speed reducer": Problem(
        reducer,
        [(2.6, 3.6), (0.7, 0.8), IntDistribution(17, 28), *[(7.3, 8.3)] * 2, (2.9, 3.9), (5, 5.5)],
        [(3.5, 0.7, 17, 7.3, 7.71532, 3.35021, 5.28665)],
        reducer_limits,
    ),
    "Tubular column": Problem(
        lambda d, t: 9.82 * d * t + 2 * d,
        [(2, 14), (0.2, 0.8)],
        [(5.45116, 0.29197)],
        lambda d, t: (
            5 / (np.pi * d * t) - 1,
            8 * 2500 * 250**2 / (np.pi**3 * 0.85e6 * d * t * (d**2 + t**2)) - 1,
        ),
    ),
    "I-beam": Problem(
        girder,
        [(10, 80), (10, 50), (0.9, 5), (0.9, 5)],
        [(80, 50, 0.9, 2.32179)],
        lambda h, b, web, flange: (2 * b * flange + web * (h - 2 * flange) - 300,),
    ),
    "Bulkhead": Problem(
        bulkhead,
        [(10, 100), (10, 100), (10, 100), (1.05, 5)],
        [(57.6923, 34.1476, 57.6923, 1.05)],
        bulkhead_limits,
    ),
}


def main():
    for name, problem in (TUNED_ON | HELD_OUT).items():
        (best,) = np.array(problem.optima, float)
        ranges = problem.space.values()
        bounds = [(x, x) if r.step else (r.low, r.high) for x, r in zip(best, ranges, strict=False)]
        limits = {"type": "ineq", "fun": lambda x, p=problem: -np.array(p.constraints(*x))}
        size = abs(problem.function(*best))
        found = minimize(
            lambda x, p=problem, size=size: p.function(*x) / size,
            best,
            bounds=bounds,
            constraints=limits,
            tol=1e-14,
        )
        print(f"{name}: {problem.function(*best):.6g}, moved {abs(found.x / best - 1).max():.1e}")


if __name__ == "__main__":
    main()
