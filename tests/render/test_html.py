import html
import json
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from samples import EVERYTHING, HOSTILE, LINES, filled_with, rendered, report

from harness import Run

needs_extra = pytest.mark.needs("jinja2", "matplotlib")


def elements(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


@needs_extra
def test_the_page_loads_nothing():
    page = rendered(EVERYTHING, "html")
    assert not re.search(r"https?:|@import|url\((?!#)", page)
    ids = [attributes["id"] for _, attributes in elements(page) if "id" in attributes]
    assert len(ids) == len(set(ids))
    for tag, attributes in elements(page):
        assert tag not in ("script", "link", "img", "iframe", "object")
        for link in filter(None, map(attributes.get, ("href", "xlink:href", "src"))):
            assert link.removeprefix("#") in ids


@needs_extra
def test_the_same_report_gives_the_same_page():
    assert rendered(EVERYTHING, "html") == rendered(EVERYTHING, "html")


@needs_extra
def test_what_the_page_says(snapshot):
    body = re.sub(r"<(style|svg).*?</\1>", "", rendered(EVERYTHING, "html"), flags=re.DOTALL)
    words = html.unescape(re.sub("<[^>]*>", "", body))
    assert "\n".join(filter(None, words.splitlines())) == snapshot


@needs_extra
def test_hostile_text_makes_no_elements():
    def tags(text):
        return [tag for tag, _ in elements(rendered(filled_with(text), "html"))]

    assert tags(HOSTILE) == tags("plain text")


@needs_extra
def test_a_grid_of_series_is_drawn_in_panels():
    rows = tuple(
        {"method": f"{dtype} {method}", "n": 2, "error": 0.5}
        for dtype in ("half", "single")
        for method in "abcd"
    )
    page = rendered(report(tables=(replace(LINES, rows=rows),)), "html")
    assert re.findall(r'<li class="s\d[^>]*>(\w+)', page) == list("abcd")
    assert ">half</text>" in page
    assert ">single</text>" in page


def test_a_missing_extra_is_named_before_the_run(tmp_path):
    without_jinja = (
        "import sys; sys.modules['jinja2'] = None; from opcheck.main import main; main()"
    )
    command = [sys.executable, "-c", without_jinja, "render", "absent.json", "-o", "a.html"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    Run(done.returncode, done.stdout, done.stderr).assert_refused('needs the "html" extra')


# Frames give each width its own viewport, as a headless window cannot be as narrow as a phone.
MEASURE = """<body>{frames}<script>onload = () => {{
  const frames = [...document.querySelectorAll("iframe")];
  document.body.textContent = JSON.stringify(frames.map(frame => {{
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    const widths = selector => all(selector).map(each => each.getBoundingClientRect().width);
    return {{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      bars: widths(".bar rect"), plots: widths(".plot"), marks: widths("mark"),
      heats: all("td:is(.ok, .warning, .error)").map(td => getComputedStyle(td).backgroundColor),
      requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    }};
  }}));
}}</script>"""


@needs_extra
@pytest.mark.needs("chromium")
def test_in_a_browser_wide_and_narrow(tmp_path):
    pages = [rendered(sample, "html") for sample in (EVERYTHING, filled_with(HOSTILE + "w" * 300))]
    frames = "".join(
        f'<iframe width="{width}" height="900" srcdoc="{html.escape(page)}"></iframe>'
        for page in pages
        for width in (1280, 360)
    )
    (tmp_path / "frames.html").write_text(MEASURE.format(frames=frames), "utf-8")
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run(
        [*browser, "--dump-dom", (tmp_path / "frames.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=180,
    )
    views = json.loads(re.search("<body>(.*)</body>", done.stdout)[1])
    assert [(view["overflow"], view["requests"]) for view in views] == [(0, 0)] * 4
    for view in views[:2]:
        slow, flushed, middling = view["bars"]
        assert slow > 200 and slow > middling > flushed > 0
        assert view["plots"][0] > 300
        assert len(set(view["heats"])) == 3
        assert all(view["marks"])
