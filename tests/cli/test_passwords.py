"""No address here names a driver that exists, so nothing is ever connected to."""

from pathlib import Path

import pandas as pd
import pytest

import whatmatters as wm
from whatmatters.cli import main
from whatmatters.io.passwords import holds_password

URL = "nosuchsql://me:hunter2@db/trials"
ADDRESSES = [
    *(form.format(URL) for form in ["{}", " {}", '"{}"', "'{}", "jdbc:{}", "<{}>", "URL={}"]),
    "NoSuchSQL+x://me:hunter2@/trials",
    "nosuchsql://me:a@hunter2/?b=hunter2@db/trials",
    "nosuchsql:/me:hunter2@db/trials",
    "nosuchsql://me:hunter2/trials",
    "nosuchsql://db/trials?user=me&password=hunter2",
    "nosuchsql://db/trials password=hunter2",
    "nosuchsql:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2",
    "jdbc:nosuchsql://db;user=me;Password=hunter2",
    "jdbc:nosuchsql:thin:me/hunter2@db:1521",
    "sqlite:///absent.db?password=hunter2",
    "me:hunter2@db/trials",
    "host=db password=hunter2",
]


@pytest.mark.parametrize("address", ADDRESSES)
def test_no_error_of_the_library_holds_the_password(address):
    def as_name(address):
        wm.read_study(pd.DataFrame({"a": [1]}), address)

    for call in wm.read_study, wm.read_table, wm.analyze, as_name:
        for given in address, Path(address):
            with pytest.raises(ValueError) as caught:
                call(given)
            error = caught.value
            while error:
                assert "hunter2" not in f"{error} {error!r}"
                error = error.__cause__ or error.__context__


@pytest.mark.parametrize(
    "words",
    [
        "{}",
        "{} -t y --model m.json",
        "t.csv -t y --model {}",
        "t.csv -t y --model={}",
        "t.csv {}",
        "t.csv --storage={}",
        "t.csv --seed {}",
        "t.csv -t {}",
    ],
)
def test_no_message_of_the_command_holds_the_password(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("x,y\n1,2\n3,4\n")
    for address in ADDRESSES:
        with pytest.raises(SystemExit, match="2"):
            main([word.format(address) for word in words.split()])
        assert "hunter2" not in "".join(capsys.readouterr())


def test_the_driver_still_gets_the_password(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    given = []
    monkeypatch.setattr("optuna.storages.RDBStorage", lambda url, **_: given.append(url))
    with pytest.raises(SystemExit):
        main([f' "jdbc:{URL}"'])
    assert given == [URL]


@pytest.mark.parametrize(
    "text",
    [
        "out:val/recall@5",
        "token=the",
        r"C:\me@work\t.csv",
        "C:/me@work/t.csv",
        "http://a.example:80/b",
    ],
)
def test_names_and_paths_are_not_taken_for_passwords(text):
    assert not holds_password(text)
