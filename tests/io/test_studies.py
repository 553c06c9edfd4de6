import json
import math
import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend

import whatmatters as wm
from whatmatters.data.distribution import Distribution
from whatmatters.io.passwords import without_password
from whatmatters.io.studies import open_source
from whatmatters.io.studies.optuna import _uri
from whatmatters.io.tables import TableFile

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SCHEMAS = ["0.9.0.a", "1.2.0.a", "1.3.0.a", "2.4.0.a", "2.6.0.a", "3.2.0.a"]
SCHEMAS += [f"3.0.0.{letter}" for letter in "abcd"]
FILES = [f"optuna_schema_{schema}.db" for schema in SCHEMAS]
FILES += ["dashboard_sample_db.sqlite3", "tunny_hitl.db", "wild_arcanum.db", "wild_kidney.db"]
FILES += ["optuna_4.0.0.dev.log", "tunny_journal2.log", "tunnydash_test_inmem.log"]


def journal(path):
    return JournalStorage(JournalFileBackend(str(path)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def ragged(storage=None, name="ragged", n_trials=24):
    """A study with every kind of parameter, value and ending."""

    def objective(trial):
        x = trial.suggest_float("x", -1, 1 if trial.number < 10 else 3)
        if trial.number % 7 == 3:
            raise ZeroDivisionError
        trial.suggest_float("rate", 1e-4, 1, log=True)
        trial.suggest_float("half", 0, 2, step=0.5)
        trial.suggest_int("n", 1, 9, step=2)
        trial.suggest_categorical("odd", [None, "None", 2, 0.5, False])
        if trial.suggest_categorical("kind", ["a", "b"]) == "b":
            trial.suggest_int("depth", 1, 64, log=True)
        if trial.number % 7 == 5:
            raise optuna.TrialPruned
        trial.set_constraint("size", x)
        return x, {1: math.inf, 2: -math.inf}.get(trial.number, x * x)

    study = optuna.create_study(
        study_name=name,
        storage=storage,
        directions=["minimize", "maximize"],
        sampler=optuna.samplers.RandomSampler(0),
    )
    study.set_metric_names(["cost", "gain"])
    study.optimize(objective, n_trials, catch=ZeroDivisionError)
    study.ask().suggest_float("x", -1, 1)
    study.enqueue_trial({"x": 0.5})
    return study


def assert_same(ours, theirs):
    frame, trials = ours.to_frame(), theirs.trials
    assert list(frame) == ["number", "state", *ours.parameters, *ours.objectives]
    assert ours.directions == [direction.name.lower() for direction in theirs.directions]
    assert ours.objectives == (theirs.metric_names or ours.objectives)
    assert set(ours.parameters) == {name for trial in trials for name in trial.params}
    assert frame["number"].tolist() == [trial.number for trial in trials]
    assert frame["state"].tolist() == [trial.state.name for trial in trials]
    feasible = [pd.NA] * len(trials) if ours.feasible is None else ours.feasible.tolist()
    for row, trial, met in zip(frame.to_dict("records"), trials, feasible, strict=True):
        assert {n: row[n] for n in ours.parameters if row[n] == row[n]} == trial.params
        values = trial.values or [math.nan] * len(ours.objectives)
        np.testing.assert_array_equal([row[name] for name in ours.objectives], values)
        is_judged = trial.constraints or (ours.feasible is not None and row["state"] == "COMPLETE")
        assert met is (all(x <= 0 for x in trial.constraints.values()) if is_judged else pd.NA)
    for name, merged in ours.distributions.items():
        each = [trial.distributions[name] for trial in trials if name in trial.params]
        if merged.choices is None:
            assert merged.low == min(d.low for d in each)
            assert merged.high == pytest.approx(max(d.high for d in each))
            assert (merged.log, merged.integer) == (each[0].log, "Int" in type(each[0]).__name__)
            assert merged.step == each[0].step or len({d.step for d in each}) > 1
        else:
            assert merged.choices == each[0].choices


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    # Each has the other's suffix, and a name that a URI must escape.
    ragged(journal(folder / "journal #1 %20.db"))
    study = ragged(f"sqlite:///{folder}/plain.db")
    shutil.copy(folder / "plain.db", folder / "sqlite #1 %20.log")
    return study, folder / "journal #1 %20.db", folder / "sqlite #1 %20.log"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES)
@pytest.mark.slow
def test_shared_file_reads_as_optuna_reads_an_upgraded_copy(data, tmp_path, file):
    (folder := tmp_path / "ours").mkdir()
    path = Path(shutil.copyfile(data / "studies" / file, folder / file))
    copy, before = shutil.copyfile(path, tmp_path / file), contents(folder)
    if before[file].startswith(b"SQLite"):
        url = f"sqlite:///{copy}"
        RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True).upgrade()
        storage = RDBStorage(url)
    else:
        storage = journal(copy)
    names = optuna.get_all_study_names(storage)
    assert names
    for name in names:
        assert_same(wm.read_study(path, name), optuna.load_study(study_name=name, storage=storage))
    assert contents(folder) == before


@pytest.mark.slow
def test_every_storage_reads_as_optuna_does(stored):
    study, *paths = stored
    for source in (study, *paths, f"sqlite:///{paths[0].parent}/plain.db"):
        ours = wm.read_study(source)
        assert_same(ours, study)
        assert ours.distributions["x"] == Distribution(-1, 3)
        assert ours.conditional == ["depth"]
        assert ours.conditions["depth"].parents == {"kind"}


def test_a_choice_of_none_is_not_a_gap(stored):
    study = wm.read_study(stored[0])
    odd = study.inputs["odd"]
    assert list(odd.cat.categories) == ["None", "'None'", "2", "0.5", "False"]
    assert odd.notna().tolist() == ["odd" in trial.params for trial in stored[0].trials]


@pytest.mark.slow
def test_files_are_read_without_optuna(stored):
    code = (
        "import sys; sys.modules['optuna'] = None; import whatmatters as wm\n"
        "print([len(wm.read_study(path).to_frame()) for path in sys.argv[1:]])"
    )
    run = subprocess.run([sys.executable, "-c", code, *stored[1:]], capture_output=True, text=True)
    assert run.stdout.strip() == "[26, 26]", run.stderr


@pytest.mark.parametrize("kind", ["journal", "sqlite"])
def test_several_studies_are_listed(tmp_path, kind):
    path = tmp_path / "studies"
    storage = journal(path) if kind == "journal" else RDBStorage(f"sqlite:///{path}")
    for name in ("gone", "wing", "tail"):
        ragged(storage, name, n_trials=2)
    optuna.delete_study(study_name="gone", storage=storage)
    with pytest.raises(ValueError, match="holds 2 studies: 'wing', 'tail'"):
        wm.read_study(path)
    with pytest.raises(ValueError, match="Did you mean 'tail'"):
        wm.read_study(path, "tale")
    again = ragged(storage, "gone", n_trials=5)
    assert_same(wm.read_study(path, "gone"), again)


def test_clashing_names_lose_nothing():
    names = ["number", "state", "value", "value (parameter)"]
    study = optuna.create_study()
    study.optimize(lambda t: sum(t.suggest_float(name, 0, 1) for name in names), 3)
    ours = wm.read_study(study)
    frame = ours.to_frame()
    assert frame["number"].tolist() == [0, 1, 2]
    assert frame["value"].tolist() == [trial.value for trial in study.trials]
    assert [ours.renamed.get(name, name) for name in ours.parameters] == names
    assert frame[ours.parameters].to_numpy().tolist() == [
        [*t.params.values()] for t in study.trials
    ]


def test_changed_steps_and_choices_are_merged():
    study = optuna.create_study()
    for low, choices in ((0, ["a", "b"]), (0.25, ["b", "c"])):
        space = {
            "x": FloatDistribution(low, low + 1, step=0.5),
            "c": CategoricalDistribution(choices),
        }
        params = {"x": low, "c": choices[1]}
        study.add_trial(optuna.create_trial(params=params, distributions=space, value=0))
    ours = wm.read_study(study)
    assert ours.distributions["x"] == Distribution(0, 1.25)
    assert ours.distributions["c"].choices == ("a", "b", "c")
    assert ours.to_frame()["c"].tolist() == ["b", "c"]


def test_conditions_are_found_and_hold_for_new_trials():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["svm", "net", "tree"])
        layers, x = trial.suggest_int("layers", 1, 4), trial.suggest_float("x", 0, 1)
        poly = kind == "svm" and trial.suggest_categorical("kernel", ["rbf", "poly"]) == "poly"
        wanted = {
            "nested": poly,
            "sibling": kind == "svm",
            "deep": layers >= 3,
            "both": kind == "net" and layers >= 2,
            "either": kind == "net" or poly,
            "large": x > 0.5,
            "late": trial.number > 50,
        }
        return sum(trial.suggest_float(name, 0, 1) for name, used in wanted.items() if used)

    studies = [optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)) for seed in (0, 1)]
    for study in studies:
        study.optimize(objective, 150)
    seen, new = map(wm.read_study, studies)
    assert set(seen.conditional) - set(seen.conditions) == {"late"}
    for name, condition in seen.conditions.items():
        wrong = condition.holds(new.inputs) != new.inputs[name].notna()
        assert wrong.mean() <= (0.03 if name == "large" else 0), name


@pytest.mark.parametrize("left", ["writer", "nothing", "log only"])
def test_write_ahead_log_is_read_and_nothing_is_left(stored, tmp_path, left):
    (folder := tmp_path / "live").mkdir()
    path = Path(shutil.copy(stored[2], folder / "study.db"))
    script = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
        "db.execute('PRAGMA journal_mode=WAL'); db.execute('UPDATE trial_values SET value = 7')\n"
        "print(flush=True); input(); db.close()"
    )
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        if left == "nothing":
            writer.communicate(b"\n")
        elif left == "log only":
            writer.kill()
            writer.wait()
            Path(f"{path}-shm").unlink()
        before = contents(folder)
        try:
            assert wm.read_study(path).to_frame()["cost"][0] == 7
            assert contents(folder) == before
        finally:
            writer.kill()


def test_a_killed_writers_transaction_is_not_seen(stored, tmp_path):
    path = Path(shutil.copy(stored[2], tmp_path / "study.db"))
    script = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1])\n"
        "db.execute('PRAGMA cache_size=1'); db.execute('UPDATE trial_values SET value = 7')\n"
        "db.execute('UPDATE trial_params SET distribution_json = zeroblob(9999)'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
    before = contents(tmp_path)
    assert before["study.db"] != stored[2].read_bytes()
    assert_same(wm.read_study(path), stored[0])
    assert contents(tmp_path) == before


def test_a_journal_cut_anywhere_reads_as_optuna_reads_it(stored, tmp_path):
    text, path = stored[1].read_bytes(), tmp_path / "cut.log"
    for size in random.Random(0).sample(range(400, len(text)), 25):
        path.write_bytes(text[:size])
        ours = wm.read_study(path)
        assert_same(ours, optuna.load_study(study_name="ragged", storage=journal(path)))
        assert ("unfinished" in ours.assumed) == (text[size - 1 : size] != b"\n")


def test_a_broken_line_in_the_middle_is_named(stored, tmp_path):
    lines = stored[1].read_bytes().splitlines(keepends=True)
    (tmp_path / "f").write_bytes(b"".join([*lines[:8], lines[8][:30], b"\n", *lines[9:]]))
    with pytest.raises(ValueError, match="damaged: line 9 "):
        wm.read_study(tmp_path / "f")


def test_repeated_and_lost_entries_replay_as_in_optuna(stored, tmp_path):
    lines, path = stored[1].read_bytes().splitlines(keepends=True), tmp_path / "f.log"
    clash = json.loads(
        next(line for line in lines if b'"param_name":"x"' in line.replace(b" ", b""))
    )
    clash |= {"trial_id": 24, "distribution": '{"type": "int", "low": 0, "high": 5}'}
    for seed in range(30):
        rng, changed = random.Random(seed), [*lines, json.dumps(clash).encode() + b"\n"]
        for _ in range(10):
            changed.insert(rng.randrange(20, len(changed)), rng.choice(lines))
            del changed[rng.randrange(20, len(changed))]
        path.write_bytes(b"".join(changed))
        theirs = optuna.load_study(study_name="ragged", storage=journal(path))
        assert_same(wm.read_study(path), theirs)


def read_or_refuse(path):
    try:
        study = wm.read_study(path)
    except ValueError as error:
        assert type(error) is ValueError
        assert str(path) in str(error)
        return "refused"
    assert len(study.inputs) == len(study.to_frame())
    assert set(study.conditions) <= set(study.conditional)
    return "read"


@pytest.mark.slow
def test_a_fuzzed_journal_is_read_or_clearly_refused(stored, tmp_path):
    lines, path = stored[1].read_bytes().splitlines(keepends=True)[:70], tmp_path / "f.log"
    junk = [None, True, -1, 3, 1e308, 10**400, math.nan, math.inf, "", "x", "{}", "\ud800"]
    junk += [[], [[]], [None], [1, 2, 3], ["a", "b"], {}, {"constraints": "x"}, {"name": []}]

    def spoil(value, rng):
        if isinstance(value, str) and value.startswith('{"'):
            return json.dumps(spoil(json.loads(value), rng))
        if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
            return rng.choice(junk)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.2:
            del value[key]
        else:
            value[key] = spoil(value[key], rng)
        return value

    outcomes = set()
    for seed in range(int(os.environ.get("WHATMATTERS_FUZZ", 600))):
        rng, changed = random.Random(seed), list(lines)
        at = rng.randrange(len(lines))
        if seed % 3:
            changed[at] = json.dumps(spoil(json.loads(lines[at]), rng)).encode() + b"\n"
        else:
            cut = rng.randrange(len(lines[at]))
            changed[at] = lines[at][:cut] + rng.randbytes(rng.randrange(3)) + lines[at][cut + 1 :]
        path.write_bytes(b"".join(changed))
        outcomes.add(read_or_refuse(path))
    assert outcomes == {"read", "refused"}


def test_a_damaged_database_is_read_or_clearly_refused(stored, tmp_path):
    whole, path, rng = stored[2].read_bytes(), tmp_path / "f.db", random.Random(0)
    for size in (16, 100, 4096, len(whole) // 2, len(whole) - 4096):
        path.write_bytes(whole[:size])
        assert read_or_refuse(path) == "refused"
    for _ in range(60):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + rng.randbytes(200) + whole[at + 200 :])
        read_or_refuse(path)


def test_foreign_sources_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE studies (title)")
    (tmp_path / "empty.log").touch()
    (tmp_path / "plain.csv").write_text("param_a,value,State\n1,2,Ohio\n")
    (tmp_path / "app.log").write_text('{"level": "info"}\n{"level": "debug"}\n')
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(999))
    before = contents(tmp_path)
    for path in (*tmp_path.iterdir(), tmp_path / "absent.db", tmp_path):
        assert read_or_refuse(path) == "refused"
    with pytest.raises(ValueError, match=r"absent\.db"):
        wm.read_study(f"sqlite:///{tmp_path}/absent.db")
    with pytest.raises(TypeError, match="got int"):
        wm.read_study(3)
    assert isinstance(open_source(tmp_path / "plain.csv"), TableFile)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("text", "objectives"),
    [
        ("IN:x [m],in:attr_Constraint_0,Out:f,img,trial_id\n1,-1,5,a,3\n2,1e-05,6,b,4", ["f"]),
        ("param_x [m],attr_Constraint_0,v0,trial_id,Rating\n1,-1,5,3,0\n2,2,6,4,0", ["v0"]),
        (
            "Number,State,f,g,Param x [m],UserAttribute Constraint\n"
            '3,COMPLETE,5,0,1,"[-1.0, 0]"\n4,COMPLETE,6,0,2,"[-1.0, 2e-3]"',
            ["f", "g"],
        ),
        (
            "number,values_0,values_1,params_x [m],user_attrs_a,system_attrs_constraints,state\n"
            '3,5,0,1,0,"(-1.0,)",COMPLETE\n4,6,0,2,0,"(inf,)",COMPLETE',
            ["value_0", "value_1"],
        ),
    ],
)
def test_each_dialect_of_table_is_read(tmp_path, text, objectives):
    (tmp_path / "trials.csv").write_text(text)
    study = wm.read_study(tmp_path / "trials.csv")
    assert (study.parameters, study.objectives, study.distributions) == (["x [m]"], objectives, {})
    assert study.to_frame().iloc[:, :4].values.tolist() == [
        [3, "COMPLETE", 1, 5],
        [4, "COMPLETE", 2, 6],
    ]
    assert study.feasible.tolist() == [True, False]


@pytest.mark.parametrize("names", [None, ["loss"], ["a_b", "c"]])
def test_optunas_own_table_matches_its_study(tmp_path, names):
    count = len(names or "v")
    study = optuna.create_study(directions=["minimize"] * count)
    if names:
        study.set_metric_names(names)
    study.optimize(lambda t: [t.suggest_float("x", 0, 1)] * count, 4)
    study.trials_dataframe().to_csv(tmp_path / "trials.csv")
    expected = wm.read_study(study).to_frame()
    pd.testing.assert_frame_equal(wm.read_study(tmp_path / "trials.csv").to_frame(), expected)


@pytest.mark.parametrize(
    ("file", "shape"),
    [
        ("de_LittleRedBox.csv", (3, 3)),
        ("de_LocalCSV_example.csv", (5, 8)),
        ("de_default_onload.csv", (5, 8)),
        ("tunny_Dashboard.csv", (2, 2)),
        ("tunny_DesignExplorer.csv", (2, 2)),
    ],
)
def test_shared_table_keeps_its_numbers(data, file, shape):
    study, raw = wm.read_study(data / "studies" / file), pd.read_csv(data / "studies" / file)
    assert (len(study.parameters), len(study.objectives)) == shape
    raw.columns = raw.columns.str.replace("^(in:|out:|Param |param_)", "", regex=True)
    names = study.parameters + study.objectives
    np.testing.assert_allclose(study.to_frame()[names], raw[names])


@pytest.fixture(scope="module")
def postgres():
    """A PostgreSQL server of our own on loopback. Gives its URL, with {} for the password."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if programs is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # initdb refuses root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs.with_name(program), "-D", "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text("s3cret")
        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "me", "--pwfile=password", "-A", "scram-sha-256", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off"
        run("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        try:
            yield f"postgresql+psycopg://me:{{}}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.mark.slow
def test_postgres_is_read_and_neither_changed_nor_given_away(postgres):
    import sqlalchemy

    def refusal(url):
        with pytest.raises(ValueError, match="postgresql") as caught:
            wm.read_study(url)
        assert "s3cret" not in "".join(traceback.format_exception(caught.value))
        return str(caught.value)

    url = postgres.format("s3cret")
    assert "Optuna's tables" in refusal(url)
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    assert sqlalchemy.inspect(engine).get_table_names() == []
    study = ragged(url, n_trials=8)
    assert_same(wm.read_study(url), study)
    optuna.create_study(storage=url, study_name="other")
    assert "'ragged', 'other'" in refusal(url)
    wrong = postgres.format("s3cret2")
    assert "password" in refusal(wrong)
    refusal(url.replace("psycopg", "absent"))


@pytest.mark.parametrize(
    "rest",
    [
        "me:s3@cret@host/db",
        "me:s3/cret@host/db",
        "host/db?password=s3cret",
        "me:s3?a=cret@host/db",
        "host/db?password=s3@cret",
    ],
)
def test_a_shown_url_has_no_piece_of_the_password(rest):
    assert without_password(f"mysql://{rest}") in ("mysql://host/db", "mysql://...")


def test_a_network_drive_gives_a_uri_without_a_host(tmp_path):
    assert _uri(PureWindowsPath(r"\\nas\our runs\a#1.db")) == "file:////nas/our%20runs/a%231.db"
    assert _uri(PureWindowsPath(r"C:\runs\a.db")) == "file:///C:/runs/a.db"
    if os.name == "posix":  # where two slashes lead to the root, SQLite can try the same form
        sqlite3.connect(_uri(PurePosixPath(f"/{tmp_path}/a%?.db")), uri=True).close()
        assert (tmp_path / "a%?.db").exists()


@pytest.mark.parametrize("form", [" {}\n", '"{}"', "'{}'", "jdbc:{}"])
@pytest.mark.slow
def test_a_url_is_read_however_it_was_copied(tmp_path, form):
    study = ragged(url := f"sqlite:///{tmp_path}/s.db", n_trials=4)
    assert_same(wm.read_study(form.format(url)), study)
