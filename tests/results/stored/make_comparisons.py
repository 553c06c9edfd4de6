"""Pickle comparisons of models. In format 2 they hold whole explanations, of every kind.

Run it as make.py is run, with commit 88ef0c9. Never make the file again with later code.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import whatmatters as wm

rng = np.random.default_rng(0)
plain = pd.DataFrame(rng.normal(size=(110, 3)), columns=["a", "b", "y"])
plain["y"] += 2 * plain["a"]
TABLES = {
    "series": plain.cumsum(),
    "small and skewed": plain.assign(y=np.exp(plain["y"]))[:20],
    "steps": plain.assign(y=(plain["a"] > 0) != (plain["b"] > 0.5)),
}


def comparisons():
    for name, table in TABLES.items():
        other = wm.analyze(table[:-2], "y")
        if name == "series":
            other = wm.cross_explain(Ridge(), table[["a", "b"]], table["y"])
        yield name, wm.compare_models({"one": wm.analyze(table, "y"), "other": other})


if __name__ == "__main__":
    stored = {
        name: (
            pickle.dumps(one),
            one.to_frame().to_csv(),
            one.partial_dependence("a", grid=3).to_frame().to_csv(),
        )
        for name, one in comparisons()
    }
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
