"""False calls, power and coverage on rows that are not independent, well-behaved draws.

Each family has two real features, one straight and one bent, and three inert ones with the same
structure as the rows. The real series and panels keep their own target and features, and get inert
columns made like them.
"""

import argparse
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import whatmatters as wm

REAL, INERT = ["straight", "bent"], ["inert 1", "inert 2", "inert 3"]
PARTS = {"straight": lambda x: 0.8 * x, "bent": lambda x: 1.2 * np.tanh(1.5 * x)}


@dataclass
class Draw:
    frame: pd.DataFrame  # with the target y
    cluster: object = None  # each row's unit, or for a series the value of `time`
    known: bool = True  # whether y is the sum of PARTS and noise with mean 0
    real: tuple = tuple(REAL)


def made(columns, noise, cluster=None, target=None, **more):
    frame = pd.DataFrame(dict(zip(REAL + INERT, columns, strict=True)))
    y = sum(part(frame[name]) for name, part in PARTS.items()) + noise
    return Draw(frame.assign(**more, y=target(y) if target else y), cluster, known=not target)


def wandering(rng, n_rows, memory, count=6):
    """Autoregressive with variance 1, or random walks scaled to it."""
    series = lfilter([1], [1, -memory], rng.normal(size=(count, n_rows + 100)))[:, 100:]
    if memory < 1:
        return series * np.sqrt(1 - memory**2)
    return (series - series.mean(axis=1, keepdims=True)) / series.std(axis=1, keepdims=True)


def independent(rng, n, target=None):
    return made(rng.normal(size=(5, n)), rng.normal(size=n), target=target)


def sorted_table(rng, n):
    draw = independent(rng, n)
    return Draw(draw.frame.sort_values(rng.choice(["y", *REAL]), ignore_index=True))


def series(rng, n, memory, target=None):
    *columns, noise = wandering(rng, n, memory)
    return made(columns, noise, "rows", target)


def drift_and_feed(rng, n):
    *columns, noise = wandering(rng, n, 1)
    return made([*rng.normal(size=(2, n)), *columns[2:]], 3 * noise, "rows")


def shared_trend(rng, n):
    trend = np.linspace(-2, 2, n)
    columns = rng.normal(size=(5, n)) * [[1], [1], [0.5], [0.5], [0.5]]
    columns[2:] += trend
    return made(columns, trend + rng.normal(size=n), "rows")


def season(rng, n):
    *columns, noise = wandering(rng, n, 0.6)
    columns[1] = 1.4 * np.sin(np.arange(n) * 4 * np.pi / n)
    return made(columns, noise, "rows")


def shuffled_series(rng, n):
    draw, order = series(rng, n, 0.95), rng.permutation(n)
    frame = draw.frame.assign(date=pd.date_range("2020-01-01", periods=n))
    return Draw(frame.take(order).reset_index(drop=True), "date")


def panel(rng, n, label=False, coarse=False, target=None, size=8, shared=1):
    unit = rng.permutation(np.arange(n) // size)
    traits = rng.normal(size=(4, unit.max() + 1))
    if coarse:
        traits[1:] = np.round(traits[1:] * [[12], [3], [1]])
    bent, *inert = traits[:, unit]
    noise = shared * rng.normal(size=unit.max() + 1)[unit] + 0.5 * rng.normal(size=n)
    more = {"patient_id": unit} if label else {}
    return made([rng.normal(size=n), bent, *inert], noise, unit, target, **more)


def panel_of_series(rng, n):
    each = np.stack([wandering(rng, n // 5, 0.95) for _ in range(5)], axis=2).reshape(6, -1)
    return made(each[:5], each[5], "rows", site=np.tile(list("abcde"), n // 5))


def repeated(rng, n, jitter=0.0, target_jitter=0.0):
    source = rng.permutation(np.arange(n) // 3)
    frame = independent(rng, source.max() + 1).frame.take(source).reset_index(drop=True)
    frame[REAL + INERT] += jitter * rng.normal(size=(n, 5))
    frame["y"] += target_jitter * rng.normal(size=n)
    return Draw(frame if jitter else frame.assign(loaded=rng.random(n)), source)


def slips(rng, n):
    draw = independent(rng, n)
    draw.frame.loc[rng.choice(n, 2), "y"] = 3000, 1e10
    draw.frame.loc[rng.random(n) < 0.1, ["y", "inert 1"]] = -200
    return draw


def rare_flag(rng, n):
    draw, flag = independent(rng, n), rng.permutation(n) < 20
    frame = draw.frame.assign(flag=flag, y=draw.frame["y"] + 8 * flag)
    return Draw(frame, known=False, real=(*REAL, "flag"))


def pure_interaction(rng, n):
    frame = pd.DataFrame(rng.normal(size=(n, 15))).add_prefix("inert beside ")
    frame[REAL + INERT] = rng.normal(size=(n, 5))
    y = frame["straight"] * frame["bent"] + rng.normal(size=n)
    return Draw(frame.assign(y=y), known=False)


@cache
def public(name):
    return pd.read_parquet(Path(os.environ["WHATMATTERS_DATA"], f"{name}.parquet"))


def bikes(rng, n, daily=False):
    """The inert columns are the weather of another time, and a random walk."""
    table = public("bike_sharing")
    real = ["temp", "hum"] if daily else ["hr", "temp"]
    if daily:
        table = table.groupby("dteday", observed=True)[["temp", "hum", "windspeed", "cnt"]].mean()
    rows = rng.integers(len(table) - n + 1) + np.arange(n)
    frame = table[real].iloc[rows].assign(y=table["cnt"].iloc[rows]).reset_index(drop=True)
    for name, column in zip(INERT, ("hum", "windspeed"), strict=False):
        frame[name] = table[column].to_numpy()[
            (rng.integers(60, len(table) - 60) - rows) % len(table)
        ]
    frame[INERT[2]] = wandering(rng, n, 1, 1)[0]
    return Draw(frame, "rows", False, tuple(real))


def aircraft(rng, n):
    """Air time of some aircraft's flights. The inert columns are drawn for each aircraft."""
    table = public("flights").dropna(subset=["air_time", "tailnum"])
    table = table[table["tailnum"].isin(rng.choice(table["tailnum"].unique(), n // 10))]
    table = table.sample(min(n, len(table)), random_state=rng)
    unit = pd.factorize(table["tailnum"])[0]
    frame = table[["origin", "hour"]].assign(y=table["air_time"]).reset_index(drop=True)
    frame[INERT] = rng.normal(size=(unit.max() + 1, 3))[unit]
    return Draw(frame, unit, False, ("origin",))


def chance(rng, slope, level=0.0):
    return lambda y: slope * y + level + rng.logistic(size=len(y)) > 0


FAMILIES = {
    "Independent rows": lambda rng: independent(rng, 400),
    "A sorted table": lambda rng: sorted_table(rng, 400),
    "AR(0.9) series": lambda rng: series(rng, 600, 0.9),
    "Random walks": lambda rng: series(rng, 600, 1),
    "Drift beside quick drivers": lambda rng: drift_and_feed(rng, 600),
    "A shared trend": lambda rng: shared_trend(rng, 400),
    "A smooth season as a driver": lambda rng: season(rng, 730),
    "A shuffled series with dates": lambda rng: shuffled_series(rng, 600),
    "A series of classes": lambda rng: series(rng, 1200, 0.9, chance(rng, 2)),
    "Five sites in turn": lambda rng: panel_of_series(rng, 800),
    "Units with an id": lambda rng: panel(rng, 480, label=True),
    "Units without one": lambda rng: panel(rng, 480),
    "Units with rounded traits": lambda rng: panel(rng, 480, coarse=True),
    "Fifteen very unlike units": lambda rng: panel(rng, 300, size=20, shared=2),
    "Units of classes": lambda rng: panel(rng, 1200, target=chance(rng, 2)),
    "Rows loaded three times": lambda rng: repeated(rng, 450),
    "Near repeats": lambda rng: repeated(rng, 450, 0.02, 0.02),
    "Slips and codes": lambda rng: slips(rng, 400),
    "A target over decades": lambda rng: independent(rng, 400, lambda y: np.exp(1.5 * y)),
    "A flag on 20 rows": lambda rng: rare_flag(rng, 2000),
    "A class of 1%": lambda rng: independent(rng, 5000, chance(rng, 1, -5.8)),
    "A pure interaction": lambda rng: pure_interaction(rng, 1200),
    "Bike rentals by the hour": lambda rng: bikes(rng, 1500),
    "Bike rentals by the day": lambda rng: bikes(rng, 500, daily=True),
    "Flights by aircraft": lambda rng: aircraft(rng, 3000),
}


def verdicts(draw, declared):
    """With nothing declared, or with the true structure as a user would give it."""
    frame, options = draw.frame, {}
    if declared and isinstance(draw.cluster, str):
        options = {"time": draw.cluster}
    elif declared:
        frame, options = (
            frame.drop(columns="patient_id", errors="ignore"),
            {"cluster": draw.cluster},
        )
    ex = wm.analyze(frame, "y", n_jobs=1, **options)
    return ex, ex.permutation_importance().to_frame().set_index("feature")


def coverage(ex, table, frame):
    """How often the intervals, and the bands, hold the true function's values."""
    frame = frame[frame["y"].between(-100, 100)]
    parts = {name: part(frame[name]) for name, part in PARTS.items()}
    intervals = [table["low"][n] <= 2 * parts[n].var() <= table["high"][n] for n in REAL]
    curves = ex.partial_dependence(REAL, grid=12).to_frame()
    truth = [
        PARTS[name](value) + sum(parts.values()).mean() - parts[name].mean()
        for name, value in zip(curves["feature"], curves["value"], strict=True)
    ]
    return np.mean(intervals), ((curves["low"] <= truth) & (truth <= curves["high"])).mean()


def rates(family, seed, declared):
    """Structure found, any false call, power, real features dismissed, and the two coverages."""
    draw = FAMILIES[family](np.random.default_rng([seed, len(family)]))
    ex, table = verdicts(draw, declared)
    real = table["verdict"][list(draw.real)]
    false = (table["verdict"][table.index.str.startswith("inert")] == "matters").any()
    dependence = ex._source.dependence
    found = bool(dependence.findings or dependence.suspected) if not declared else np.nan
    held = coverage(ex, table, draw.frame) if draw.known else (np.nan, np.nan)
    dismissed = real.isin(["unused", "negligible"]).mean()
    return found, false, (real == "matters").mean(), dismissed, *held


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--only", nargs="*", default=[""], help="parts of the families' names")
    parser.add_argument("--declared", action="store_true", help="give cluster= or time=")
    options = parser.parse_args()
    names = "Family", "Found", "False calls", "Power", "Dismissed", "Intervals", "Bands"
    print(f"| {' | '.join(names)} |\n|---{'|--:' * 6}|")
    seeds, every = range(options.first, options.first + options.draws), {}
    for family in FAMILIES:
        is_public = family.startswith(("Bike", "Flights"))
        if any(part in family for part in options.only) and (
            not is_public or "WHATMATTERS_DATA" in os.environ
        ):
            every[family] = np.mean([rates(family, s, options.declared) for s in seeds], axis=0)
            show(family, every[family])
    show("All", pd.DataFrame(every).mean(axis=1))


def show(name, values):
    print(f"| {name} | {' | '.join('' if v != v else f'{v:.0%}' for v in values)} |", flush=True)


if __name__ == "__main__":
    main()
