"""The options, the order of the work, and the exit status."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import whatmatters as wm
from whatmatters import progress
from whatmatters.cli.request import Request
from whatmatters.io.passwords import holds_password, without_password
from whatmatters.text import RESPELL, in_command, printable

_EXAMPLES = """Examples:

whatmatters houses.csv --target price

whatmatters fish.log

whatmatters test.parquet --target y --model model.json"""

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _panel(title: str) -> Any:
    def option(help: str, metavar: str = "", *names: str, **more: Any) -> Any:
        return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=title, **more)

    return option


_what, _model, _output, _file = map(
    _panel, ("What to explain", "Your own model", "Output", "Correcting how a table is read")
)
Text = str | None
Names = list[str] | None


def _version(wanted: bool) -> None:
    if wanted:
        print(f"whatmatters {wm.__version__}")
        raise typer.Exit


# fmt: off
@app.command(no_args_is_help=True, epilog=_EXAMPLES)
def whatmatters(
    context: typer.Context,
    source: Annotated[Text, typer.Argument(metavar="SOURCE", show_default=False, help=(
        "A table (CSV, TSV, Excel, Parquet), an Optuna or Tunny study, or its URL."))] = None,
    target: Annotated[Names, _what(
        "The column to explain; repeat for several. For a study: every objective.",
        "NAME", "--target", "-t")] = None,
    drop: Annotated[Names, _what("A column to leave out; repeat for several.", "NAME")] = None,
    feature: Annotated[Names, _what(
        "An input, whatever it looks like; repeat for each. By default all.", "NAME")] = None,
    task: Annotated[Text, _what("regression or classification.", "KIND")] = None,
    cluster: Annotated[Text, _what(
        "A column that labels rows which belong together, such as a patient.", "NAME")] = None,
    time: Annotated[Text, _what(
        "The column that puts the rows in time, or 'rows' for their own order.", "NAME")] = None,
    independent: Annotated[bool, _what(
        "Do not look for series, units or repeats among the rows.", "", "--independent")] = False,
    transform: Annotated[str, _what(
        "The target's scale: auto, log, rank or none.", "SCALE", show_default=False)] = "auto",
    keep_outliers: Annotated[bool, _what(
        "Keep values that look like typing errors or codes.", "", "--keep-outliers")] = False,
    loss: Annotated[Text, _what(
        "The metric, such as absolute_error or roc_auc. By default one that suits.",
        "NAME")] = None,
    measure: Annotated[str, _what(
        "What ranks: permutation (the default), impurity, variance, shap, drop-column, "
        "conditional or noise-probe.", "NAME", show_default=False)] = "permutation",
    group: Annotated[Names, _what(
        "Columns to rank as one; repeat for several. auto groups those that go together.",
        "NAME=A,B")] = None,
    positive: Annotated[Text, _what("Which of two classes is of interest.", "LABEL")] = None,
    study: Annotated[Text, _what("Which study, where there are several.", "NAME")] = None,
    feasible_only: Annotated[bool, _what(
        "Use only trials that meet the constraints.", "", "--feasible-only")] = False,
    direction: Annotated[Names, _what(
        "minimize or maximize, for a table of trials; NAME=maximize also chooses an objective.",
        "WAY")] = None,
    recipe: Annotated[Text, _what("tunny: follow Tunny Dashboard's procedures.", "NAME")] = None,
    demo: Annotated[bool, _what("Explain a made-up table of rents.", "", "--demo")] = False,
    model: Annotated[Path | None, _model(
        "An XGBoost, LightGBM, CatBoost or skops file. SOURCE holds rows that it has not seen.",
        "FILE")] = None,
    classes: Annotated[Names, _model(
        "The label of class 0, then of class 1, ... if the model has only numbers for them.",
        "LABEL", "--class")] = None,
    offset: Annotated[Text, _model(
        "A column that is added to the raw score, such as the logarithm of an exposure.",
        "NAME")] = None,
    allow_pickle: Annotated[bool, _model(
        "Load a pickle or joblib file, or unknown types in a skops file. This runs its code.",
        "", "--allow-pickle")] = False,
    output: Annotated[Path | None, _output(
        "Where the report goes. By default SOURCE-STEM.report.html, in the current folder.",
        "REPORT.html", "--output", "-o", readable=False)] = None,
    no_report: Annotated[bool, _output("Write no report.", "", "--no-report")] = False,
    json: Annotated[bool, _output("Print only JSON.", "", "--json")] = False,
    sheet: Annotated[Text, _file("The workbook's sheet. By default the largest.", "NAME")] = None,
    encoding: Annotated[Text, _file("Such as utf-8, cp1252 or cp932.", "NAME")] = None,
    delimiter: Annotated[Text, _file("One character, or tab.", "CHAR")] = None,
    header_row: Annotated[int | None, _file(
        "The line of the column names; 0 if there are none.", "LINE")] = None,
    decimal: Annotated[Text, _file("The decimal mark: . or ,", "CHAR")] = None,
    dates: Annotated[Text, _file("day-first or month-first.", "ORDER")] = None,
    missing: Annotated[Names, _file("Another spelling of missing, such as -999.", "TEXT")] = None,
    text: Annotated[Names, _file("A column to keep as it is written.", "NAME")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seeds every random choice.")] = 0,
    jobs: Annotated[int, typer.Option(metavar="N", help="Threads; -1 is every core.")] = -1,
    version: Annotated[bool, typer.Option(
        "--version", metavar="", callback=_version, is_eager=True, help="Show the version.",
    )] = False,
) -> None:
    # fmt: on
    """Find which inputs drive a table, a study or a model, how, and how sure you can be.

    Prints the fit, the findings and the ranked features, and writes an HTML report. For a study,
    it first says what to keep, narrow, widen or freeze.
    """
    request = Request(
        source=context.obj.get(source, source),
        demo=demo,
        targets=target or [],
        drop=drop or [],
        features=feature or [],
        task=task,
        cluster=cluster,
        time=time,
        independent=independent,
        transform=transform.lower(),
        keep_outliers=keep_outliers,
        loss=loss,
        measure=measure.lower().replace("_", "-"),
        groups=group or [],
        positive=positive,
        offset=offset,
        study=study,
        feasible_only=feasible_only,
        directions=direction or [],
        recipe=recipe,
        model=model,
        classes=classes or [],
        allow_pickle=allow_pickle,
        seed=seed,
        jobs=jobs,
        reading={
            "sheet": sheet,
            "encoding": encoding,
            "delimiter": delimiter,
            "header_row": header_row,
            "decimal": decimal,
            "dates": dates,
            "missing": missing or [],
            "text": text or [],
        },
    )
    try:
        if output and no_report:
            raise ValueError("-o and --no-report contradict each other. Leave one out.")
        request.check()
        _run(request, None if no_report else request.report_path(output), json)
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        print("Error:", *map(printable, str(error).splitlines()), file=sys.stderr)
        raise typer.Exit(2) from None


def _run(request: Request, report: Path | None, as_json: bool) -> None:
    from whatmatters.cli.advice import advice_on
    from whatmatters.cli.answers import answer, prepare, to_json
    from whatmatters.cli.terminal import show, show_advice
    from whatmatters.diagnostics.headline import headline
    from whatmatters.reporting.page import write_report

    out = sys.stdout
    # Whatever a model's library prints must not land among the results.
    with progress.announcing(), in_command(), redirect_stdout(sys.stderr):
        ranked = headline(request.measure, request.grouping)
        data, plan = prepare(request)
        advice = advice_on(data, request)
        if advice is not None:
            show_advice(advice, sys.stderr if as_json else out, only_notes=as_json)
        answers = answer(data, plan, ranked, has_advice=advice is not None)
        if not as_json:
            show(answers, ranked, out)
        if report:
            progress.say("Drawing the report ...")
            write_report(answers, report, request.title(data), ranked=ranked, advice=advice)
            print(f"Report: {printable(report)}", file=sys.stderr if as_json else out)
    if as_json:
        print(to_json(answers, ranked, advice), file=out)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=RESPELL)  # for terminals without Unicode
    typed = sys.argv[1:] if arguments is None else arguments
    # The parser never sees a password, so no message can quote one. Only SOURCE gets it back.
    shown = list(map(_discreet, typed))
    hidden = {safe: word for safe, word in zip(shown, typed, strict=True) if safe != word}
    # Left to read the arguments itself, the parser expands ~ and variables on Windows.
    app(shown if hidden else arguments, prog_name="whatmatters", obj=hidden)


def _discreet(word: str) -> str:
    if not holds_password(word):
        return word
    option, equals, value = word.partition("=")
    if option.startswith("--") and equals and not holds_password(option):
        return f"{option}={_discreet(value)}"
    return without_password(word)
