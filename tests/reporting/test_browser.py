import re

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from tests.reporting.looks import HOSTILE, flaws, jargon, stranded, table_of

pytestmark = pytest.mark.slow


def opened(browser, path, **options):
    page = browser.new_page(offline=True, **options)
    page.goto(path.as_uri())
    return page


def plot_of(page, feature):
    return page.locator(f"figure[id^=curve] .plot[data-name='{feature}']")


@pytest.mark.parametrize(
    "name", ["shop", "hostile", "study", "small", "titanic", "penguins", "bikes"]
)
def test_the_page_is_silent_and_legible_everywhere(pages, browser, name):
    page, events = browser.new_page(viewport={"width": 320, "height": 640}, offline=True), []
    for kind in ("console", "pageerror", "dialog", "request"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))
    page.goto(pages[name].as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert flaws(page) == []
    assert events == [pages[name].as_uri()]
    assert page.locator("script, img").count() == 1
    links = page.eval_on_selector_all("a[href^='#']", "all => all.map(a => a.getAttribute('href'))")
    ids = page.eval_on_selector_all("[id]", "all => all.map(one => '#' + one.id)")
    assert links and set(links) <= set(ids) and len(set(ids)) == len(ids)


@pytest.mark.parametrize("name", ["simple", "shop", "study", "small", "titanic", "bikes", "leak"])
def test_the_first_screen_is_plain_and_print_strands_no_heading(pages, browser, name):
    page = opened(browser, pages[name])
    assert jargon(page) == [] and stranded(page) == []


def test_options_are_in_a_fold_and_small_numbers_are_written_out(tmp_path, browser):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(40), 10)
    X = pd.DataFrame({"load": rng.normal(size=400), "size": rng.normal(size=40)[unit]})
    X["strain"] = 1e-5 * (3 * X["load"] + rng.normal(size=40)[unit] + rng.normal(0, 0.3, 400))
    page = opened(browser, wm.analyze(X, "strain").report(tmp_path / "page.html"))
    assert jargon(page) == [] and "strain is 0.0000" in page.inner_text("main")
    assert "The rows belong to 40 groups" in page.inner_text(".findings")
    page.get_by_text("What to do").first.click()
    assert "cluster=False" in page.inner_text(".findings")


def test_the_dendrogram_joins_each_pair_at_its_association_beside_its_names(pages, browser):
    page = opened(browser, pages["shop"], viewport={"width": 390, "height": 800})
    tree, first = page.locator(".tree"), table_of(pages["shop"], "sales-tree.csv").iloc[0]
    assert first[["feature", "other", "n_features"]].tolist() == ["size", "staff", 2]
    whole = tree.locator("svg").bounding_box()
    link = tree.locator("path:not(.s0, .faint)").evaluate("one => one.getBoundingClientRect()")
    assert link["width"] / whole["width"] == pytest.approx(1 - first["association"], abs=0.01)
    names = [tree.get_by_text(name).bounding_box() for name in ("size", "staff")]
    middles = sorted(box["y"] + box["height"] / 2 for box in names)
    assert middles == pytest.approx([link["top"], link["bottom"]], abs=3)


def test_a_table_of_bars_fits_at_every_width(pages, browser):
    page = opened(browser, pages["hostile"])
    page.get_by_text("Relative importance").click()
    table = page.locator("section[id$=relative] .table")
    assert table.locator("thead th").count() == 6
    for width in range(320, 900, 20):
        page.set_viewport_size({"width": width, "height": 800})
        assert table.evaluate("one => one.scrollWidth - one.clientWidth") == 0


def test_dark_mode_is_for_the_screen_only(pages, browser):
    page, paper = opened(browser, pages["shop"]), "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.emulate_media(media="print")
    assert page.evaluate(paper) == light


def test_pointer_touch_and_keyboard_read_the_values_of_the_download(pages, browser):
    page = opened(browser, pages["shop"], has_touch=True)
    curves = table_of(pages["shop"], "sales-effects.csv").set_index(["feature", "value"])["effect"]

    def reads(feature, value):
        label, _, figure = page.inner_text(".reading").partition(": ")
        wanted = pytest.approx(curves[feature, value], abs=1)
        return label == f"{feature} {value}" and float(re.sub("[, †]", "", figure)) == wanted

    plot = plot_of(page, "hour")
    width = plot.bounding_box()["width"]
    plot.hover(position={"x": width * 7 / 23, "y": 50})
    assert reads("hour", "7")
    plot.tap(position={"x": width * 19 / 23, "y": 50})
    assert reads("hour", "19")
    page.keyboard.press("ArrowRight")
    assert reads("hour", "20") and plot.get_attribute("aria-valuetext").startswith("20: ")
    plot_of(page, "day").focus()
    page.keyboard.press("End")
    assert reads("day", "end")


def test_without_scripts_the_scale_is_undone_and_print_is_complete(pages, browser):
    page = opened(browser, pages["shop"], java_script_enabled=False)
    line = plot_of(page, "age").locator(".trace")
    assert line.bounding_box()["height"] < 30
    page.locator(".own-scale").first.check()
    assert line.bounding_box()["height"] > 120
    assert page.locator(".plot:visible").count() < page.locator(".plot").count()
    page.emulate_media(media="print")
    extra = page.locator(".extra .plot").count()
    assert page.locator(".plot:visible").count() == page.locator(".plot").count() - extra
    page.emulate_media(media="screen")
    for summary in page.locator(".extra > summary").all():
        summary.click()
    page.emulate_media(media="print")
    assert page.locator(".plot:visible").count() == page.locator(".plot").count()
    assert page.get_by_text("fair from 0.5").is_visible()
    assert not page.get_by_text("arrow keys").is_visible()


def test_hostile_names_stay_text_and_tables_download(pages, browser):
    page = opened(browser, pages["hostile"])
    assert page.inner_text("h1") == "What matters for <b>y</b>"
    assert all(name[:30] in page.text_content("main") for name in HOSTILE)
    plot = page.locator(".plot.across").first
    plot.focus()
    assert page.inner_text(".reading").startswith(HOSTILE[0])
    assert page.locator(".reading *").count() == 0
    assert not any(name in page.text_content("body > script") for name in HOSTILE)
    with page.expect_download() as download:
        page.click("[download='b-y-b-importance.csv']")
    assert HOSTILE[5] in set(pd.read_csv(download.value.path())["feature"])


def test_no_script_but_the_pages_own_can_run(pages, browser):
    page = opened(browser, pages["simple"])
    page.evaluate("""() => document.body.append(
        Object.assign(document.createElement("script"), {textContent: "window.ran = true"}))""")
    assert page.evaluate("window.ran") is None and page.get_by_role("slider").count()
