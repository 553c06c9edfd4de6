"""The command's options, and the checks that need no data."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import whatmatters as wm
from whatmatters.arguments import Task, choose
from whatmatters.io.passwords import without_password


def _panel(title: str) -> Any:
    def option(help: str, metavar: str = "", *names: str, **more: Any) -> Any:
        return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=title, **more)

    return option


_what, _model, _output, _file = map(
    _panel, ("What to explain", "Your own model", "Output", "Correcting how a table is read")
)
Text = str | None
Names = list[str]
_NO_NAMES: Any = ()  # the parser makes a list of it


def _version(wanted: bool) -> None:
    if wanted:
        print(f"whatmatters {wm.__version__}")
        raise typer.Exit


def _names(typed: str) -> list[str]:
    rows = csv.reader(typed.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row]


@dataclass(kw_only=True)
class Options:
    """Find which inputs drive a table, a study or a model, how, and how sure you can be.

    Prints the fit, the findings and the ranked features, and writes an HTML report. For a study,
    it first says what to keep, narrow, widen or freeze.
    """

    context: typer.Context
    # fmt: off
    source: Annotated[Text, typer.Argument(metavar="SOURCE", show_default=False, help=(
        "A table (CSV, TSV, Excel, Parquet), an Optuna or Tunny study, or its URL."))] = None
    targets: Annotated[Names, _what(
        "The column to explain; repeat for several. For a study: every objective.",
        "NAME", "--target", "-t")] = _NO_NAMES
    drop: Annotated[Names, _what("A column to leave out; repeat for several.", "NAME")] = _NO_NAMES
    features: Annotated[Names, _what(
        "An input, whatever it looks like; repeat for each. By default all.",
        "NAME", "--feature")] = _NO_NAMES
    task: Annotated[Text, _what("regression or classification.", "KIND")] = None
    cluster: Annotated[Text, _what(
        "A column that labels rows which belong together, such as a patient.", "NAME")] = None
    time: Annotated[Text, _what(
        "The column that puts the rows in time, or 'rows' for their own order.", "NAME")] = None
    independent: Annotated[bool, _what(
        "Do not look for series, units or repeats among the rows.", "", "--independent")] = False
    transform: Annotated[str, _what(
        "The target's scale: auto, log, rank or none.", "SCALE", show_default=False)] = "auto"
    keep_outliers: Annotated[bool, _what(
        "Keep values that look like typing errors or codes.", "", "--keep-outliers")] = False
    loss: Annotated[Text, _what(
        "The metric, such as absolute_error or roc_auc. By default one that suits.",
        "NAME")] = None
    measure: Annotated[str, _what(
        "What ranks: permutation (the default), impurity, variance, shap, drop-column, "
        "conditional or noise-probe.", "NAME", show_default=False)] = "permutation"
    groups: Annotated[Names, _what(
        "Columns to rank as one; repeat for several. auto groups those that go together.",
        "NAME=A,B", "--group")] = _NO_NAMES
    repeats: Annotated[int | None, _what(
        "How often each feature is shuffled; 10 by default.", "N", min=1)] = None
    pairs: Annotated[Names, _what(
        "Two features to draw together in the report; repeat for several.",
        "A,B", "--pair")] = _NO_NAMES
    select: Annotated[bool, _what(
        "Also find the smallest set of features that predicts as well.", "", "--select")] = False
    positive: Annotated[Text, _what("Which of two classes is of interest.", "LABEL")] = None
    study: Annotated[Text, _what("Which study, where there are several.", "NAME")] = None
    feasible_only: Annotated[bool, _what(
        "Use only trials that meet the constraints.", "", "--feasible-only")] = False
    directions: Annotated[Names, _what(
        "What is wanted: minimize, maximize, NAME=maximize, NAME=12.5 or NAME=62..68.",
        "WAY", "--direction")] = _NO_NAMES
    recipe: Annotated[Text, _what("tunny: follow Tunny Dashboard's procedures.", "NAME")] = None
    demo: Annotated[bool, _what("Explain a made-up table of rents.", "", "--demo")] = False
    model: Annotated[Path | None, _model(
        "An XGBoost, LightGBM, CatBoost or skops file. SOURCE holds rows that it has not seen.",
        "FILE")] = None
    train: Annotated[Path | None, _model(
        "The table that the model was fitted on, to show what it memorised and to refit it.",
        "FILE")] = None
    classes: Annotated[Names, _model(
        "The label of class 0, then of class 1, ... if the model has only numbers for them.",
        "LABEL", "--class")] = _NO_NAMES
    offset: Annotated[Text, _model(
        "A column that is added to the raw score, such as the logarithm of an exposure.",
        "NAME")] = None
    allow_pickle: Annotated[bool, _model(
        "Load a pickle or joblib file, or unknown types in a skops file. This runs its code.",
        "", "--allow-pickle")] = False
    output: Annotated[Path | None, _output(
        "Where the report goes. By default SOURCE-STEM.report.html, in the current folder.",
        "REPORT.html", "--output", "-o", readable=False)] = None
    no_report: Annotated[bool, _output("Write no report.", "", "--no-report")] = False
    json: Annotated[bool, _output("Print only JSON.", "", "--json")] = False
    sheet: Annotated[Text, _file("The workbook's sheet. By default the largest.", "NAME")] = None
    encoding: Annotated[Text, _file("Such as utf-8, cp1252 or cp932.", "NAME")] = None
    delimiter: Annotated[Text, _file("One character, or tab.", "CHAR")] = None
    header_row: Annotated[int | None, _file(
        "The line of the column names; 0 if there are none.", "LINE")] = None
    decimal: Annotated[Text, _file("The decimal mark: . or ,", "CHAR")] = None
    dates: Annotated[Text, _file("day-first or month-first.", "ORDER")] = None
    missing: Annotated[Names, _file(
        "Another spelling of missing, such as -999.", "TEXT")] = _NO_NAMES
    text: Annotated[Names, _file("A column to keep as it is written.", "NAME")] = _NO_NAMES
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seeds every random choice.")] = 0
    jobs: Annotated[int, typer.Option(metavar="N", help="Threads; -1 is every core.")] = -1
    version: Annotated[bool, typer.Option(
        "--version", metavar="", callback=_version, is_eager=True, help="Show the version.",
    )] = False
    # fmt: on

    def __post_init__(self) -> None:
        """Refuse options that contradict each other."""
        self.source = self.context.obj.get(self.source, self.source)  # with its password again
        self.transform = self.transform.lower()
        self.measure = self.measure.lower().replace("_", "-")
        if self.output and self.no_report:
            raise ValueError("-o and --no-report contradict each other. Leave one out.")
        if self.demo == bool(self.source):
            raise ValueError("Name one table or study, or else pass --demo.")
        if self.task:
            choose(self.task, Task, "--task")
        choose(self.transform, Literal["auto", "log", "rank", "none"], "--transform")
        if self.features and (self.drop or self.model):
            raise ValueError("--feature does not go with --drop or --model. Leave one out.")
        if self.independent and self.cluster:
            raise ValueError("--cluster and --independent contradict each other. Leave one out.")
        if self.model and self.transform not in ("auto", "none"):
            raise ValueError("A --model is judged on its own scale. Leave out --transform.")
        if self.model and (self.demo or self.study or self.recipe or self.feasible_only):
            raise ValueError("--model does not go with --demo, --study, --recipe, --feasible-only.")
        if self.model and len(self.targets) != 1:
            raise ValueError("--model needs one --target: the column that the model predicts.")
        if self.model and not self.train and self.measure in ("drop-column", "noise-probe"):
            raise ValueError(
                f"--measure {self.measure} fits the model again, and a saved --model comes without "
                "its training rows. Give them as --train, or use --measure conditional."
            )
        if self.offset and not self.model:
            raise ValueError(
                "--offset is added to the raw score of a --model. Give one, or leave it out."
            )
        if self.select and self.model and not self.train:
            raise ValueError("--select fits the --model again. Give its training rows as --train.")
        if self.train and not self.model:
            raise ValueError("--train holds the rows of a --model. Give one, or leave it out.")
        if self.pairs and self.no_report:
            raise ValueError("--pair is drawn in the report. Leave it out, or else --no-report.")
        if self.classes and not self.model:
            raise ValueError("--class names the classes of a --model. Give one, or leave it out.")

    @property
    def shared(self) -> dict[str, Any]:
        """The options that both `analyze` and `explain` take."""
        judging = {"task": self.task, "loss": self.loss, "positive": self.positive}
        return judging | {"n_jobs": self.jobs, "random_state": self.seed}

    @property
    def reading(self) -> dict[str, Any]:
        """The options of `read_table`."""
        names = (
            "sheet",
            "encoding",
            "delimiter",
            "header_row",
            "decimal",
            "dates",
            "missing",
            "text",
        )
        return {name: getattr(self, name) for name in names}

    @property
    def grouping(self) -> dict[str, list[str]] | Literal["auto"]:
        """What the --group options say. A column with a comma in its name goes in double quotes."""
        if {typed.lower() for typed in self.groups} == {"auto"}:
            return "auto"
        groups = {}
        for typed in dict.fromkeys(self.groups):
            name, _, held = map(str.strip, typed.partition("="))
            members = _names(held)
            if not name or not any(members):
                raise ValueError(
                    "--group takes a name and columns, as in size=area,rooms, or else auto "
                    f"alone; got {typed!r}."
                )
            if name in groups:
                raise ValueError(f"Two groups are named {name!r}. Rename one --group.")
            groups[name] = list(filter(None, members))
        return groups

    @property
    def pairing(self) -> list[list[str]]:
        pairs = {typed: _names(typed) for typed in self.pairs}
        for typed, pair in pairs.items():
            if len(pair) != 2 or pair[0].casefold() == pair[1].casefold():
                raise ValueError(f"--pair takes two features, as in area,rooms; got {typed!r}.")
        return list(pairs.values())

    def title(self, data: object) -> str:
        """The line above the page's heading: the file, and the study where it has another name."""
        study = getattr(data, "name", self.name.name)
        is_same = study in (self.name.name, self.name.stem)
        return self.name.name if is_same else f"{study} in {self.name}"

    @property
    def name(self) -> Path:
        """The source's last part, without a URL's password."""
        return Path(Path(without_password(self.source or "demo")).name)

    def report_path(self) -> Path | None:
        """Where the report goes, once it is known to be safe and possible."""
        if self.no_report:
            return None
        from whatmatters.results.report import check_path

        path = self.output or Path(f"{self.name.stem}.report.html")
        file = check_path(path)
        inputs = self.source, self.model, self.train
        for given in (os.path.expanduser(str(one)) for one in inputs if one):
            if file.exists() and os.path.exists(given) and file.samefile(given):
                raise ValueError(
                    f"The report would overwrite the input {given}. Choose another -o."
                )
        return path
