"""What holds for any study, on studies of random shape."""

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import whatmatters as wm
from tests.advice.studies import fail

KINDS = [
    FloatDistribution(-3, 5),
    FloatDistribution(1e-9, 1e3, log=True),
    FloatDistribution(1e6, 1e6 + 1e-3),
    FloatDistribution(0.1, 1.0, step=0.15),
    FloatDistribution(2, 2),
    IntDistribution(0, 1),
    IntDistribution(-7, 20, step=3),
    IntDistribution(1, 10**6, log=True),
    CategoricalDistribution(["a", "b", "c"]),
    CategoricalDistribution([None, 1, "1", 2.5]),
    CategoricalDistribution([True, False]),
    CategoricalDistribution(["only"]),
]


def random_study(seed):
    rng = np.random.default_rng(seed)
    space = {f"p{j}": KINDS[k] for j, k in enumerate(rng.choice(len(KINDS), rng.integers(1, 6)))}
    directions = rng.choice(["minimize", "maximize"], rng.choice([1, 1, 2, 3])).tolist()
    weights = rng.normal(size=(len(directions) + 3, len(space))) * (rng.random(len(space)) < 0.7)
    centre, noise, traits = rng.random(len(space)), rng.choice([0, 0.1]), rng.random(5) < 0.3
    study = optuna.create_study(directions=directions, sampler=optuna.samplers.RandomSampler(seed))

    def place(value, kind):
        if isinstance(kind, CategoricalDistribution):
            return kind.to_internal_repr(value) / len(kind.choices)
        low, high, value = (np.log if kind.log else np.array)([kind.low, kind.high, value])
        return (value - low) / (high - low or 1)

    def objective(trial):
        x = np.array([place(trial._suggest(name, kind), kind) for name, kind in space.items()])
        *values, breaks, slow, excess = weights @ (x - centre) ** 2
        if traits[0] and breaks > 0.05:
            fail()
        if traits[1] and x[0] > 0.5:
            values[0] += trial.suggest_float("child", 0, 1)
        if traits[2] and slow > 0.05:
            raise optuna.TrialPruned
        if traits[3]:
            trial.set_user_attr("Constraint", [excess])
        values += noise * rng.normal(size=len(values))
        return (values.round(1) if traits[4] else values).tolist()

    study.optimize(objective, rng.choice([3, 12, 40]), catch=RuntimeError)
    return study


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("seed", range(25))
def test_the_next_space_is_valid_leaves_the_old_only_to_widen_and_holds_the_best(seed):
    study = random_study(seed)
    advice = wm.advise(study)
    old = {name: kind for trial in study.trials for name, kind in trial.distributions.items()}
    new, rows = advice.distributions(), advice.to_frame().set_index("parameter")
    assert new.keys() == old.keys()
    for name, value in optuna.create_study().ask(new).params.items():
        if rows["action"][name] == "widen":
            assert new[name].low < old[name].low or new[name].high > old[name].high
        else:
            assert old[name]._contains(old[name].to_internal_repr(value))
        assert (new[name] == old[name]) or rows["action"][name] != "keep"
        assert new[name].single() or rows["action"][name] != "freeze"
    for number in advice.best["number"]:
        for name, value in study.trials[number].params.items():
            if len(study.directions) == 1 or rows["action"][name] != "freeze":
                row = rows.loc[name]
                assert value in row["choices"] if row["choices"] else row.low <= value <= row.high
    assert all(reason.endswith(".") for reason in rows["reason"]) and repr(advice)
    assert len(wm.advise(study.trials_dataframe()).distributions()) == len(old)
