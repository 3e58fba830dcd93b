"""The HTML page, in a real browser, and the same content in a notebook."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest
from report_builders import healthy, leaking, peak, save, timeline

from treering import cli
from treering.render import notebook

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
HOSTILE = "</pre></style><script>document.title='run'</script><img src=x>{{ 7*7 }}&amp;"


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        pytest.skip("no Chromium is installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def write_page(tmp_path):
    def write(*reports):
        files = [save(tmp_path, f"r{index}.json", report) for index, report in enumerate(reports)]
        assert cli.main(["report", "--html", str(tmp_path / "page.html"), *map(str, files)]) == 0
        return tmp_path / "page.html"

    return write


@pytest.fixture
def open_page(browser, write_page):
    """Opens the page offline, and checks that it asks for nothing but itself."""

    def open_(*reports, width=1100):
        address = write_page(*reports).as_uri()
        page = browser.new_page(offline=True, viewport={"width": width, "height": 900})
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert complaints == []
        return page

    return open_


@pytest.mark.parametrize("width", [360, 1100])
def test_the_finding_comes_first_and_the_plots_are_drawn(open_page, width):
    page = open_page(leaking(), width=width)
    assert page.locator("h2").first.inner_text().startswith("Leak: 2.0 MiB per step")
    assert page.locator("pre").first.inner_text() == "outputs.append(model(x))"
    assert page.locator(".badge").inner_text() == "simulated"
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True, True]
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_ranks_stand_side_by_side(open_page):
    page = open_page(healthy(rank=0), leaking(rank=1))
    assert "rank 1 differs" in page.locator("h2").first.inner_text()
    assert page.locator("tr.odd td").first.inner_text() == "rank 1"
    left, right = (page.locator("figure").nth(index).bounding_box() for index in (0, 1))
    assert left["y"] == right["y"]
    assert left["x"] < right["x"]


def test_the_users_text_stays_text(open_page):
    page = open_page(leaking(text=HOSTILE))
    assert page.locator("pre").first.inner_text() == HOSTILE
    assert page.locator("script").count() == 0
    assert page.locator("img").count() == 2


def test_a_hundred_thousand_generations_stay_under_5_mib(write_page):
    ranks = [leaking(generations=100_000, rank=rank) for rank in range(12)]
    ranks[0]["timeline"] = timeline(100_000, 4096, samples=5000)
    assert write_page(*ranks).stat().st_size < 5 << 20


def test_a_notebook_shows_the_page_once(monkeypatch, capsys):
    shown = []
    shell = SimpleNamespace(
        kernel=object(), execution_count=1, display_pub=SimpleNamespace(publish=shown.append)
    )
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    report = notebook.show(leaking())
    report._ipython_display_()  # as IPython does with a cell's last value
    assert len(shown) == 1
    assert "<h2>Leak: 2.0 MiB per step" in shown[0]["text/html"]
    assert capsys.readouterr().err == ""
    assert json.loads(json.dumps(report)) == leaking()


@pytest.mark.parametrize("width", [360, 1100])
def test_the_peak_is_drawn_over_its_step_and_as_a_flame_graph(open_page, width):
    page = open_page(healthy(verdict="inconclusive", peak=peak()), width=width)
    assert page.locator("h2").first.inner_text().startswith("The peak is in step 2")
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
    bars = {bar.inner_text(): bar.bounding_box()["width"] for bar in page.locator(".bar").all()}
    whole = bars.pop("the peak 400.0 MiB")
    assert {name: round(4 * size / whole, 1) for name, size in bars.items()} == {
        "activations 300.0 MiB": 3,
        "blocks.0\N{EN DASH}5.up 300.0 MiB": 3,
        "aten::addmm 300.0 MiB": 3,
        "parameters 100.0 MiB": 1,
    }
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_names_of_modules_and_operations_stay_text(open_page):
    name = '"' + HOSTILE.replace(".", "")
    page = open_page(healthy(peak=peak(module=name, operation=name)))
    assert page.locator("script").count() == 0
    assert page.locator(".bar").nth(2).get_attribute("title").startswith(name)


@pytest.mark.parametrize(
    "fields",
    [
        {"parts": [], "profile": {"categories": {"other": [1], "new": [1, 2]}, "phases": ["", ""]}},
        {"parts": [{"bytes": -5, "category": "new", "module": "." * 5000}]},
        {"bytes": 0, "categories": {}, "families": [{}]},
    ],
)
def test_a_peak_from_another_version_is_still_drawn(write_page, fields):
    assert "Memory is bounded." in write_page(healthy(peak=peak(**fields))).read_text()
