"""The manual's examples run and print what it shows, and its links lead somewhere.

A ``text`` block after a Python block is that block's output, and an image in docs/charts after
either is its chart. ``python -m tests.test_manual [PAGE ...]`` writes both anew.
"""

import io
import re
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

from whatmatters.cli import command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<shown>.*?)```\n)?"
    r"(?:\n!\[[^]]*]\((?P<chart>charts/[^)]+)\))?",
    re.S,
)
NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?")


def read(page):
    return page.read_text("utf-8")


def run(page):
    """Each example with what it printed. Its chart is open until the next one runs."""
    plt.switch_backend("Agg")
    names = {"__name__": "example"}
    for example in EXAMPLE.finditer(read(page)):
        with redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], names)
        yield example, "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        plt.close("all")


def words(text):
    return NUMBER.sub(" ", text).split()


def numbers(text):
    return [float(number.replace(",", "")) for number in NUMBER.findall(text)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in read(page)], ids=lambda page: page.name
)
@pytest.mark.slow
def test_the_examples_print_what_is_shown(page, tmp_path):
    with chdir(tmp_path):
        for example, printed in run(page):
            if shown := example["shown"]:
                assert words(printed) == words(shown)
                # Other versions of the libraries fit slightly different models.
                assert numbers(printed) == pytest.approx(numbers(shown), rel=0.1, abs=0.01)
            assert not example["chart"] or plt.get_fignums()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", read(page), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links():
    """Each link in a page, and each mention of a page in the code, with where it starts."""
    for page in PAGES:
        for link in re.findall(r"]\((?!https?:)([^)\s]+)\)", read(page)):
            yield page, page.name + link if link[0] == "#" else link
    for folder in "src", "benchmarks":
        for file in [*ROOT.glob(f"{folder}/**/*.py"), *ROOT.glob(f"{folder}/**/*.html")]:
            for link in re.findall(r"docs/\w+\.md(?:#[\w-]+)?", read(file)):
                yield ROOT / file.name, link


def test_every_link_and_anchor_resolves():
    broken = []
    for start, link in links():
        path, _, anchor = link.partition("#")
        target = start.parent / path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((start.name, link))
    assert not broken


def test_the_readme_lists_every_page():
    assert not [page for page in PAGES[2:] if f"(docs/{page.name})" not in read(PAGES[0])]


def test_every_option_of_the_command_is_described():
    text = read(ROOT / "docs" / "command.md") + read(ROOT / "docs" / "files.md")
    options = {name for one in typer.main.get_command(command.app).params for name in one.opts}
    assert {name for name in options if name[:2] == "--"} <= set(re.findall(r"--[\w-]+", text))


def rewrite(page):
    text, outputs = read(page), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for example, printed in run(page):
            if example["shown"] is not None:
                outputs.append((*example.span("shown"), printed))
            if example["chart"]:
                plt.savefig(page.parent / example["chart"], dpi=80, bbox_inches="tight")
    for start, end, printed in reversed(outputs):
        text = text[:start] + printed + text[end:]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        rewrite(page)
