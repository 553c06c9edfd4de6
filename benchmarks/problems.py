"""Optimisation problems whose answers are known, for `benchmarks.advice`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

INERT = {
    "inert": FloatDistribution(0, 1),
    "inert log": FloatDistribution(1e-4, 1, log=True),
    "inert count": IntDistribution(1, 20),
    "inert choice": CategoricalDistribution(["a", "b", "c"]),
}


@dataclass(frozen=True)
class Problem:
    """`function` and `constraints` take the values of `ranges` in order. All is minimised."""

    function: Callable
    ranges: list
    optima: list = field(default_factory=list)  # every global one; none for several objectives
    constraints: Callable | None = None
    noise: float = 0.0

    @property
    def names(self):
        return [f"x{j}" for j in range(len(self.ranges))]

    @property
    def space(self):
        ranges = [FloatDistribution(*r) if isinstance(r, tuple) else r for r in self.ranges]
        return dict(zip(self.names, ranges, strict=True)) | INERT


def branin(x, y):
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def hartmann(widths, centres):
    def function(*x):
        distances = (np.array(widths) * (np.array(x) - np.array(centres) / 1e4) ** 2).sum(axis=1)
        return -np.exp(-distances) @ [1, 1.2, 3, 3.2]

    return function


hartmann3 = hartmann(
    [[3, 10, 30], [0.1, 10, 35]] * 2,
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
hartmann6 = hartmann(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ],
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ],
)


def of_array(function):
    return lambda *x: function(np.array(x))


@of_array
def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@of_array
def ackley(x):
    waves = np.exp(np.cos(2 * np.pi * x).mean())
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean())) - waves


@of_array
def levy(x):
    w = 1 + (x - 1) / 4
    middle = (w[:-1] - 1) ** 2 @ (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


@of_array
def zakharov(x):
    weighted = x @ np.arange(1, len(x) + 1) / 2
    return x @ x + weighted**2 + weighted**4


def goldstein_price(x, y):
    first = 1 + (x + y + 1) ** 2 * (19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2)
    second = 18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2
    return first * (30 + (2 * x - 3 * y) ** 2 * second)


def beale(x, y):
    return sum((c - x + x * y**k) ** 2 for k, c in enumerate([1.5, 2.25, 2.625], 1))


def camel(x, y):
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


def tuning(rate, layers, dropout, optimiser):
    best_rate, cost = {"adam": (-3, 0), "sgd": (-1.7, 0.15), "rmsprop": (-3.3, 0.3)}[optimiser]
    shape = 0.02 * (layers - 5) ** 2 + 2 * (dropout - 0.2) ** 2
    return 0.3 * (np.log10(rate) - best_rate) ** 2 + shape + cost


def bowl(centre, weights):
    return of_array(lambda x: (x - centre) ** 2 @ weights)


UNIT = (0, 1)
# The method's settings were chosen on these, with seeds below 20.
TUNED_ON = {
    "Branin": Problem(
        branin, [(-5, 10), (0, 15)], [(-np.pi, 12.275), (np.pi, 2.275), (3 * np.pi, 2.475)]
    ),
    "Hartmann 6": Problem(
        hartmann6, [UNIT] * 6, [(0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573)]
    ),
    "Rosenbrock 4": Problem(rosenbrock, [(-2, 2)] * 4, [(1,) * 4]),
    "Ackley 4": Problem(ackley, [(-10, 20)] * 4, [(0,) * 4]),
    "Styblinski-Tang 3": Problem(
        of_array(lambda x: (x**4 - 16 * x**2 + 5 * x).sum() / 2), [(-5, 5)] * 3, [(-2.903534,) * 3]
    ),
    "Ellipsoid 5": Problem(
        bowl([0.2, 0.7, 0.4, 0.85, 0.55], [100, 30, 10, 3, 1]),
        [UNIT] * 5,
        [(0.2, 0.7, 0.4, 0.85, 0.55)],
    ),
    "Levy 3": Problem(levy, [(-10, 10)] * 3, [(1,) * 3]),
    "Goldstein-Price": Problem(goldstein_price, [(-2, 2)] * 2, [(0, -1)]),
    "Cliff": Problem(
        lambda x, y, z: 5 * (x > 0.7) + (x - 0.6) ** 2 + (y - 0.3) ** 2 + 0.3 * (z - 0.8) ** 2,
        [UNIT] * 3,
        [(0.6, 0.3, 0.8)],
    ),
    "Noisy bowl": Problem(
        bowl([0.3, 0.6, 0.75], [3, 2, 1]), [UNIT] * 3, [(0.3, 0.6, 0.75)], noise=0.05
    ),
    "Hartmann 3": Problem(hartmann3, [UNIT] * 3, [(0.114589, 0.555649, 0.852547)]),
    "Six-hump camel": Problem(
        camel, [(-3, 3), (-2, 2)], [(0.089842, -0.712656), (-0.089842, 0.712656)]
    ),
    "Beale": Problem(beale, [(-4.5, 4.5)] * 2, [(3, 0.5)]),
    "Zakharov 3": Problem(zakharov, [(-5, 10)] * 3, [(0,) * 3]),
    "Rastrigin 3": Problem(
        of_array(lambda x: (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum()),
        [(-4, 6)] * 3,
        [(0,) * 3],
    ),
    "Griewank 4": Problem(
        of_array(lambda x: 1 + x @ x / 4000 - np.cos(x / np.sqrt([1, 2, 3, 4])).prod()),
        [(-400, 600)] * 4,
        [(0,) * 4],
    ),
    "Cone 4": Problem(
        of_array(lambda x: np.abs(x - [0.15, 0.5, 0.65, 0.9]) @ [4, 3, 2, 1]),
        [UNIT] * 4,
        [(0.15, 0.5, 0.65, 0.9)],
    ),
    "At a bound": Problem(
        lambda x, y, z: np.exp(-2 * x) + y * (1 + z) + (z - 0.4) ** 2, [UNIT] * 3, [(1, 0, 0.4)]
    ),
    "Tuning a network": Problem(
        tuning,
        [
            FloatDistribution(1e-5, 1, log=True),
            IntDistribution(1, 8),
            FloatDistribution(0, 0.6, step=0.05),
            CategoricalDistribution(["sgd", "adam", "rmsprop"]),
        ],
        [(1e-3, 5, 0.2, "adam")],
    ),
}
HELD_OUT = {
    "Sphere 6": Problem(
        bowl([1, -2, 0.5, 3, -4, 2], [1] * 6), [(-5, 5)] * 6, [(1, -2, 0.5, 3, -4, 2)]
    ),
    "Booth": Problem(
        lambda x, y: (x + 2 * y - 7) ** 2 + (2 * x + y - 5) ** 2, [(-10, 10)] * 2, [(1, 3)]
    ),
    "Himmelblau": Problem(
        lambda x, y: (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2,
        [(-5, 5)] * 2,
        [(3, 2), (-2.805118, 3.131312), (-3.77931, -3.283186), (3.584428, -1.848126)],
    ),
    "McCormick": Problem(
        lambda x, y: np.sin(x + y) + (x - y) ** 2 - 1.5 * x + 2.5 * y,
        [(-1.5, 4), (-3, 4)],
        [(0.5 - np.pi / 3, -0.5 - np.pi / 3)],
    ),
    "Michalewicz": Problem(
        of_array(lambda x: -np.sin(x) @ np.sin([1, 2] * x**2 / np.pi) ** 20),
        [(0, np.pi)] * 2,
        [(2.2029055, np.pi / 2)],
    ),
    "Trid 4": Problem(
        of_array(lambda x: ((x - 1) ** 2).sum() - x[1:] @ x[:-1]), [(-16, 16)] * 4, [(4, 6, 6, 4)]
    ),
    "Dixon-Price 3": Problem(
        of_array(lambda x: (x[0] - 1) ** 2 + [2, 3] @ (2 * x[1:] ** 2 - x[:-1]) ** 2),
        [(-3, 3)] * 3,
        [(1, 2**-0.5, sign * 2**-0.75) for sign in (1, -1)],
    ),
    "Well 4": Problem(
        lambda *x: -np.exp(-bowl([0.7, 0.25, 0.5, 0.35], [12, 8, 6, 4])(*x)),
        [UNIT] * 4,
        [(0.7, 0.25, 0.5, 0.35)],
    ),
    "Best beside a cliff": Problem(
        lambda x, y, z: (3 if x > 0.65 else -x) + (y - 0.45) ** 2 + abs(z - 0.2) / 2,
        [UNIT] * 3,
        [(0.65, 0.45, 0.2)],
    ),
    "Noisy training": Problem(
        lambda rate, width: np.tanh((np.log10(rate) + 2.5) ** 2 / 2) + np.log(width / 96) ** 2 / 10,
        [FloatDistribution(1e-6, 1, log=True), IntDistribution(8, 512, log=True)],
        [(10**-2.5, 96)],
        noise=0.01,
    ),
}


def zdt(shape):
    def function(x, *rest):
        g = 1 + 9 * sum(rest) / len(rest)
        return x, g * (1 - shape(x / g, x))

    return function


def fonseca(*x):
    shift = 1 / np.sqrt(len(x))
    return tuple(1 - np.exp(-sum((v - s) ** 2 for v in x)) for s in (shift, -shift))


def truss_stress(a, b, y):
    return np.maximum(20 * np.sqrt(16 + y**2) / (y * a), 80 * np.sqrt(1 + y**2) / (y * b))


# These take arrays too, since their true fronts are found by a dense search.
FRONTS = {
    "ZDT1": Problem(zdt(lambda r, x: np.sqrt(r)), [UNIT] * 3),
    "ZDT2": Problem(zdt(lambda r, x: r**2), [UNIT] * 3),
    "ZDT3": Problem(zdt(lambda r, x: np.sqrt(r) + r * np.sin(10 * np.pi * x)), [UNIT] * 3),
    "Fonseca-Fleming": Problem(fonseca, [(-2, 2)] * 3),
    "Binh-Korn": Problem(
        lambda x, y: (4 * x**2 + 4 * y**2, (x - 5) ** 2 + (y - 5) ** 2),
        [(0, 5), (0, 3)],
        constraints=lambda x, y: ((x - 5) ** 2 + y**2 - 25, 7.7 - (x - 8) ** 2 - (y + 3) ** 2),
    ),
    "Constr-Ex": Problem(
        lambda x, y: (x, (1 + y) / x),
        [(0.1, 1), (0, 5)],
        constraints=lambda x, y: (6 - y - 9 * x, 1 + y - 9 * x),
    ),
    "Srinivas": Problem(
        lambda x, y: (2 + (x - 2) ** 2 + (y - 1) ** 2, 9 * x - (y - 1) ** 2),
        [(-20, 20)] * 2,
        constraints=lambda x, y: (x**2 + y**2 - 225, x - 3 * y + 10),
    ),
    "Two-bar truss": Problem(
        lambda a, b, y: (a * np.sqrt(16 + y**2) + b * np.sqrt(1 + y**2), truss_stress(a, b, y)),
        [(1e-4, 0.01), (1e-4, 0.01), (1, 3)],
        constraints=lambda a, b, y: (truss_stress(a, b, y) - 1e5,),
    ),
    "Beam, one objective": Problem(
        lambda width, height, fillet: (width * height,),
        [(1, 5), (2, 10), UNIT],
        constraints=lambda w, h, fillet: (60 * (2 - fillet) / (w * h**2) - 1, h - 4 * w),
    ),
    "Disc, one objective": Problem(
        lambda x, y: (x + y,),
        [(-2, 2)] * 2,
        constraints=lambda x, y: (x**2 + y**2 - 1,),
    ),
}
