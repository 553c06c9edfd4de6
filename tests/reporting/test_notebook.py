"""What a notebook shows."""

import html
import re

import pytest

import whatmatters as wm

CELLS = [
    """
import time, numpy as np, whatmatters as wm
from whatmatters import progress
X = np.random.default_rng(0).normal(size=(200, 2))
ex = wm.explain(lambda X: X[:, 0], X, X[:, 0] + X[:, 1] / 9, feature_names=["size", "noise"])
ex""",
    "ex.fit",
    "ex.report()",
    "progress._PATIENCE = 0\nfor _ in progress.track(range(4), 4, 'Working'): time.sleep(0.01)",
]


def test_a_report_without_a_path_is_the_page_that_would_be_written(simple, tmp_path):
    page = simple.report()
    assert page.html == simple.report(tmp_path / "page.html").read_text("utf-8")
    (frame,) = re.findall(r'^<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>$', page._repr_html_())
    assert html.unescape(frame).endswith(page.html.partition("<head>")[2])


def test_a_fit_reads_as_a_sentence():
    fit = wm.Fit(0.91234, 1200, dropped={"missing target": 3})
    assert repr(fit) == "<Fit: good fit (R² 0.912 on 1,200 rows). Left out: missing target: 3>"


@pytest.mark.slow
def test_a_kernel_shows_the_report_and_progress_without_a_warning():
    pytest.importorskip("ipykernel")
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    explanation, fit, report, progress = (cell.outputs for cell in notebook.cells)
    assert "2 features, 200 rows; good fit" in explanation[-1].data["text/html"]
    assert fit[-1].data["text/plain"].startswith("<Fit: good fit")
    assert report[-1].data["text/html"].startswith("<iframe")
    assert {output.name for output in progress} == {"stdout"}
    assert "Working: 75%" in "".join(output.text for output in progress)
    assert "Warning" not in "".join(o.get("text", "") for c in notebook.cells for o in c.outputs)


@pytest.mark.slow
def test_the_framed_page_is_apart_from_the_notebook_and_its_links_work(simple, browser, tmp_path):
    (file := tmp_path / "notebook.html").write_text(simple.report()._repr_html_(), "utf-8")
    with browser.new_page() as page:
        page.goto(file.as_uri())
        frame = page.frames[1]
        assert frame.evaluate("origin") == "null"
        with page.expect_download() as download:
            frame.locator("a[download]").first.click()
        assert "records" in download.value.path().read_text("utf-8-sig")
        frame.locator('a[href^="#"]:visible').first.click()
        frame.wait_for_url(re.compile("^about:srcdoc#."))
        assert frame.locator("h1").inner_text() == "What matters for payment"
