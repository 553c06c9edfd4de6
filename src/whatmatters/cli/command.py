"""The order of the command's work, and its exit status."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial, wraps
from typing import Any, cast

import typer

from whatmatters import progress
from whatmatters.cli.options import Options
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


@app.command(no_args_is_help=True, epilog=_EXAMPLES)
@wraps(Options, updated=())  # the parser reads the options and the help from that class
def whatmatters(**given: Any) -> None:
    try:
        _run(Options(**given))
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        print("Error:", *map(printable, str(error).splitlines()), file=sys.stderr)
        raise typer.Exit(2) from None


def _run(options: Options) -> None:
    report, as_json = options.report_path(), options.json
    from whatmatters.cli.answers import advice_on, answer, prepare, selections, to_json
    from whatmatters.cli.terminal import show, show_advice
    from whatmatters.diagnostics.headline import Headline
    from whatmatters.reporting.page import render_report
    from whatmatters.results.report import deliver

    out = sys.stdout
    # Whatever a model's library prints must not land among the results.
    with progress.announcing(), in_command(), redirect_stdout(sys.stderr):
        ranked = Headline(
            cast(Any, options.measure), options.grouping, options.repeats, options.pairing
        )
        data, plan = prepare(options)
        answers = answer(data, plan, ranked)
        advice = advice_on(data, options, answers)
        if advice is not None:
            show_advice(advice, sys.stderr if as_json else out, only_notes=as_json)
        chosen = selections(answers) if options.select else {}
        if not as_json:
            show(answers, ranked, chosen, out)
        if report:
            progress.say("Drawing the report ...")
            page = partial(render_report, answers, options.title(data), ranked, advice, chosen)
            deliver(page, report)
            print(f"Report: {printable(report)}", file=sys.stderr if as_json else out)
    if as_json:
        print(to_json(answers, ranked, advice, chosen), file=out)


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
