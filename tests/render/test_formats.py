"""What holds for every format."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import EVERYTHING, HOSTILE, filled_with, finding, rendered, report

from opcheck.render import FORMATS, format_for
from opcheck.report import Bars, Lines, Matrix, Table

PLAIN = [name for name in FORMATS if name != "html"]
HTML = pytest.param("html", marks=pytest.mark.needs("jinja2", "matplotlib"))


@pytest.mark.parametrize("name", PLAIN)
def test_snapshot(name, snapshot):
    assert rendered(EVERYTHING, name) == snapshot


@pytest.mark.parametrize("name", [*PLAIN, HTML])
def test_nothing_of_the_users_can_steer_a_terminal(name):
    output = rendered(filled_with(HOSTILE), name, uncut=True)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]", output)
    assert "alert(" in output


@pytest.mark.parametrize("name", [*(name for name in PLAIN if name != "text"), HTML])
def test_only_text_is_cut(name):
    findings = [finding(message=f"fault{n}z", group="one cause" * (n % 2)) for n in range(100)]
    output = rendered(report(*findings), name)
    assert all(f"fault{n}z" in output for n in range(100))


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("a.json", "json"),
        ("a.SARIF", "sarif"),
        ("a.sarif.json", "sarif"),
        ("out/a.md", "markdown"),
        ("a.xml", "junit"),
        ("a.html", "html"),
        ("a.log", None),
    ],
)
def test_a_suffix_names_a_format(path, name):
    assert format_for(Path(path)) == name


COLUMNS = st.sampled_from(["a", "b", "c", "absent"])
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.lists(st.integers(), max_size=2),
)
CHARTS = st.one_of(
    st.none(),
    st.builds(
        Bars,
        labels=st.lists(COLUMNS, max_size=2).map(tuple),
        value=COLUMNS,
        low=COLUMNS,
        high=COLUMNS,
        reference=st.none() | st.floats(allow_nan=False, allow_infinity=False),
    ),
    st.builds(
        Lines, x=COLUMNS, y=COLUMNS, series=COLUMNS, log_x=st.booleans(), log_y=st.booleans()
    ),
    st.builds(
        Matrix,
        rows=st.lists(COLUMNS, max_size=2).map(tuple),
        column=COLUMNS,
        cell=COLUMNS,
        heat=COLUMNS,
    ),
)
ROWS = st.lists(st.fixed_dictionaries(dict.fromkeys("abc", VALUES)), min_size=1, max_size=4)


@pytest.mark.parametrize("name", ["text", "markdown", HTML])
@settings(max_examples=60)
@given(rows=ROWS, chart=CHARTS)
def test_any_values_can_be_charted(name, rows, chart):
    assert "Measured" in rendered(
        report(tables=(Table("t", "Measured", tuple(rows), chart),)), name
    )
