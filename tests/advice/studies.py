"""Small studies to advise on."""

import optuna

import whatmatters as wm

optuna.logging.set_verbosity(optuna.logging.CRITICAL)


def run(objective, names, n_trials=100, seed=0, sampler=optuna.samplers.RandomSampler, **options):
    """`objective` takes the trial, and a number from 0 to 1 for each of `names`."""
    study = optuna.create_study(sampler=sampler(seed=seed), **options)
    study.optimize(
        lambda trial: objective(trial, *(trial.suggest_float(n, 0, 1) for n in names.split())),
        n_trials,
        catch=RuntimeError,
    )
    return study


def fail():
    raise RuntimeError("no mesh")


def advice(study, **options):
    return wm.advise(study, **options).to_frame().set_index("parameter")


def holds(found, name, value, within=1.0):
    """Whether the advised range holds a value, and is no wider than `within`."""
    low, high = found["low"][name], found["high"][name]
    return low <= value <= high and high - low <= within
