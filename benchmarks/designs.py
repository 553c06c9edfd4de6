"""Power and false calls on small tables, beside least squares with Holm's correction."""

import argparse
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import stats

import whatmatters as wm

LINEAR = ("few", "most")  # of the factors act
CURVED = ("interaction", "square", "wave", "step")
NAMES = list("ABCDEFGHJKLMNOPQRSTUVWXYZ")


def factorial(*levels):
    """Every combination, with each factor's levels spread from -1 to 1."""
    return np.array(list(product(*(np.linspace(-1, 1, count) for count in levels))))


def fraction(n_base, *generators):
    cube = factorial(*[2] * n_base)
    extra = [cube[:, [NAMES.index(name) for name in word]].prod(axis=1) for word in generators]
    return np.column_stack([cube, *extra])


def plackett_burman(n_runs, n_factors):
    signs = {12: "++-+++---+-", 20: "++--++++-+-+----++-"}[n_runs]
    first = [1.0 if sign == "+" else -1.0 for sign in signs]
    runs = [*(np.roll(first, k) for k in range(n_runs - 1)), [-1] * (n_runs - 1)]
    return np.array(runs)[:, :n_factors]


def three_level(*words):
    """An orthogonal array whose columns are sums, modulo 3, of a full factorial's."""
    return (factorial(*[3] * len(words[0])) + 1) @ np.transpose(words) % 3 - 1


def centred(runs, count):
    return np.vstack([runs, np.zeros((count, runs.shape[1]))])


def composite(k, n_centres):
    star = 2 ** (k / 4) * np.vstack([np.eye(k), -np.eye(k)])
    return centred(np.vstack([factorial(*[2] * k), star]), n_centres)


def box_behnken(k):
    edges = [factorial(2, 2) @ np.eye(k)[list(pair)] for pair in combinations(range(k), 2)]
    return centred(np.vstack(edges), 3)


def definitive():
    """Jones and Nachtsheim's screening design for six factors, from a conference matrix."""
    core = [[1, *np.roll([0, 1, -1, -1, 1], k)] for k in range(5)]
    half = np.array([[0, 1, 1, 1, 1, 1], *core], float)
    return centred(np.vstack([half, -half]), 1)


def correlated(rng, n_runs, k):
    return (0.7 * rng.normal(size=(n_runs, 1)) + 0.7 * rng.normal(size=(n_runs, k))) / 2


def lose(rng, runs, count):
    return runs[rng.permutation(len(runs))[count:]]


L9 = three_level((1, 0), (0, 1), (1, 1), (2, 1))
L27 = three_level((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (1, 2, 1), (1, 1, 2))
DESIGNS = {
    "2³": lambda rng: fraction(3),
    "2⁴⁻¹": lambda rng: fraction(3, "ABC"),
    "2⁵⁻²": lambda rng: fraction(3, "AB", "AC"),
    "2⁶⁻³": lambda rng: fraction(3, "AB", "AC", "BC"),
    "2⁷⁻⁴, saturated": lambda rng: fraction(3, "AB", "AC", "BC", "ABC"),
    "L9, 3 factors": lambda rng: L9[:, :3],
    "L9, 3 factors as text": lambda rng: L9[:, :3],
    "L9, 4 factors": lambda rng: L9,
    "L9, 4 factors as text, saturated": lambda rng: L9,
    "2³, 4 centre points": lambda rng: centred(fraction(3), 4),
    "Plackett-Burman, 7 factors": lambda rng: plackett_burman(12, 7),
    "Plackett-Burman, 10 factors": lambda rng: plackett_burman(12, 10),
    "Plackett-Burman, 11 factors, saturated": lambda rng: plackett_burman(12, 11),
    "Plackett-Burman, a run lost": lambda rng: lose(rng, plackett_burman(12, 6), 1),
    "Composite, 2 factors": lambda rng: composite(2, 5),
    "Definitive screening, 6 factors": lambda rng: definitive(),
    "Box-Behnken, 3 factors": lambda rng: box_behnken(3),
    "2⁴, a run lost": lambda rng: lose(rng, fraction(4), 1),
    "2⁴": lambda rng: fraction(4),
    "2³ twice, as text": lambda rng: np.tile(fraction(3), (2, 1)),
    "2⁸⁻⁴": lambda rng: fraction(4, "ABC", "ABD", "ACD", "BCD"),
    "Composite, 3 factors": lambda rng: composite(3, 6),
    "Plackett-Burman, 15 factors": lambda rng: plackett_burman(20, 15),
    "2 × 3 × 4": lambda rng: factorial(4, 3, 2),
    "2 × 3 × 4, as text": lambda rng: factorial(4, 3, 2),
    "L27, 6 factors": lambda rng: L27,
    "2⁵": lambda rng: fraction(5),
    "3³ twice": lambda rng: np.tile(factorial(3, 3, 3), (2, 1)),
    "Unplanned, 3 columns": lambda rng: rng.uniform(-1, 1, (10, 3)),
    "Unplanned, 4 columns": lambda rng: rng.uniform(-1, 1, (16, 4)),
    "Unplanned, 5 columns": lambda rng: rng.uniform(-1, 1, (30, 5)),
    "Unplanned, correlated": lambda rng: correlated(rng, 30, 5),
    "Unplanned, 8 columns": lambda rng: rng.uniform(-1, 1, (60, 8)),
}


def as_table(design, runs):
    """The runs as people keep them: in words, or in natural units."""
    frame = pd.DataFrame(runs, columns=NAMES[: runs.shape[1]])
    if "text" in design:
        return frame.apply(lambda x: np.array(list("qpsr"))[np.unique(x, return_inverse=True)[1]])
    return frame * np.arange(5, 5 + runs.shape[1]) + 100


def holm_after_least_squares(frame, y):
    """The classical calls: an F test of each main effect. None if no error is left."""
    blocks = [pd.get_dummies(frame[[name]], drop_first=True).to_numpy(float) for name in frame]

    def unexplained(kept):
        columns = np.column_stack([np.ones(len(y)), *kept])
        return np.square(y - columns @ np.linalg.lstsq(columns, y)[0]).sum()

    sizes = np.array([block.shape[1] for block in blocks])
    if (df := len(y) - 1 - sizes.sum()) < 1:
        return None
    dropped = np.array([unexplained(blocks[:j] + blocks[j + 1 :]) for j in range(len(blocks))])
    p_values = stats.f.sf((dropped / unexplained(blocks) - 1) * df / sizes, sizes, df)
    ranked = np.argsort(p_values)
    passed = p_values[ranked] * np.arange(len(ranked), 0, -1) <= 0.05
    return np.logical_and.accumulate(passed)[np.argsort(ranked)]


def truth(kind, runs, design, rng):
    """The signal, for noise of variance 1, and how many of the first factors are in it.

    Effects are sized so that the classical test finds about half to three quarters of the linear
    ones.
    """
    n_runs, k = runs.shape
    df = n_runs - 1 - sum(len(set(x)) - 1 if "text" in design else 1 for x in runs.T)
    size = stats.t.isf(0.025 / k, max(df, 2)) / np.sqrt(n_runs)

    def sized(x, times=1.0):
        return times * size * rng.choice([-1, 1]) * rng.uniform(0.8, 1.6) * (x - x.mean()) / x.std()

    a, b = runs.T[:2]
    few = min(k - 1, 2 + k // 8)
    if kind in ("noise", "few", "most"):
        count = {"noise": 0, "few": few, "most": k - 1}[kind]
        return sum((sized(x) for x in runs.T[:count]), np.zeros(n_runs)), count
    if kind == "interaction":
        return sized(a, 1.5) + sized(b, 0.5) + sized(a * b, 1.5), 2
    bend = {"square": a**2, "wave": np.sin(4 * a), "step": 1.0 * (a > np.quantile(a, 0.6))}[kind]
    return sized(bend, 2.5) + sized(b), 2


def applies(kind, design, runs):
    """Whether the design can show such a truth, and tell it from another factor's main effect."""
    levels = len(set(runs[:, 0]))
    if kind == "interaction":
        others = np.column_stack([np.ones(len(runs)), runs, runs**2 * ("text" in design)])
        product = runs[:, 0] * runs[:, 1]
        return not np.allclose(others @ np.linalg.lstsq(others, product)[0], product)
    if kind == "square":
        return levels > 2 and "text" not in design and "centre" not in design
    return levels > 5 or kind not in ("wave", "step")


def our_calls(frame, y):
    found = wm.analyze(frame.assign(y=y), "y", n_jobs=1).permutation_importance().to_frame()
    return (found.set_index("feature")["verdict"][frame.columns] == "matters").to_numpy()


def rates(design, kind, draws, seed=0):
    """The share of draws with a false call, and the power: ours, then the classical test's."""
    found = []
    for draw in range(draws):
        rng = np.random.default_rng([seed, draw, *design.encode(), *kind.encode()])
        runs = DESIGNS[design](rng)
        signal, count = truth(kind, runs, design, rng)
        frame, y = as_table(design, runs), 50 + signal + rng.normal(size=len(runs))
        ours, theirs = our_calls(frame, y), holm_after_least_squares(frame, y)
        found.append([scores(calls, count) for calls in (ours, theirs)])
    return np.mean(found, axis=0)


def scores(calls, count):
    """Whether any inert factor was called, and the share of the real ones that were."""
    if calls is None:
        return np.nan, np.nan
    inert, real = calls[count:], calls[:count]
    return inert.any() if len(inert) else np.nan, real.mean() if len(real) else np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200, help="data sets for each truth")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a part of the designs' names")
    options = parser.parse_args()
    print("| Design | Runs | False calls | Power, linear | Power, curved |\n" + "|---" * 5 + "|")
    every = {}
    for design in (name for name in DESIGNS if options.only in name):
        runs = DESIGNS[design](np.random.default_rng(0))
        kinds = [kind for kind in ("noise", *LINEAR, *CURVED) if applies(kind, design, runs)]
        found = {kind: rates(design, kind, options.draws, options.seed) for kind in kinds}
        every |= {(design, kind): cell for kind, cell in found.items()}
        print(f"| {design} | {len(runs)} | {summary(found.items())} |", flush=True)
    compared = [(kind, cell) for (_, kind), cell in every.items() if not np.isnan(cell[1]).all()]
    print(f"| All but the saturated | | {summary(compared)} |")
    for kind in ("noise", *LINEAR, *CURVED):
        print(f"| Of those, {kind} | | {summary([c for c in compared if c[0] == kind])} |")


def summary(cells):
    """Our figures, with the classical test's in brackets."""

    def mean(kinds, column, form):
        known = [c[:, column] for kind, c in cells if kind in kinds and not np.isnan(c[0, column])]
        ours, theirs = np.mean(known, axis=0) if known else (np.nan, np.nan)
        return f"{ours:{form}}" * bool(known) + f" ({theirs:{form}})" * (not np.isnan(theirs))

    false = mean(("noise", *LINEAR, *CURVED), 0, ".1%")
    return " | ".join([false, mean(LINEAR, 1, ".1%"), mean(CURVED, 1, ".0%")])


if __name__ == "__main__":
    main()
