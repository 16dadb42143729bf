import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from samples import EVERYTHING, HOSTILE, drift, filled_with, finding, rendered, report

from opcheck.render.wording import show
from opcheck.report import (
    Extent,
    Gate,
    Key,
    Location,
    Matrix,
    Severity,
    Stale,
    Step,
    Table,
    Unchecked,
)


def text(sample, **screen):
    return rendered(sample, "text", **screen)


def widest(output):
    return max(map(cell_len, output.splitlines()))


def test_a_finding_reads_like_a_compilers():
    assert text(report(finding())).startswith(
        "warning[size-truncation]: int64_t becomes size_t, which has 32 bits on x86\n"
        "  --> ops/cumprod.cc:41:12\n"
        "   |\n"
        "41 |     *outer *= dims[i];\n"
        "   |            ^^\n"
        "   = 4294967296 becomes 0, and the value reaches malloc at ops/cumprod.cc:58\n"
        "   = fix: check the range first, or use opcheck_size_mul() from opcheck.h\n"
    )


def test_all_adds_details_and_reproducers(snapshot):
    assert text(EVERYTHING, uncut=True) == snapshot


def test_an_ascii_terminal_gets_ascii(snapshot):
    output = text(EVERYTHING, encoding="ascii")
    assert output.isascii()
    assert output == snapshot


def test_colour_changes_nothing_else():
    coloured = text(EVERYTHING, color=True)
    assert "\x1b[1;31merror" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == text(EVERYTHING)


def test_markup_stays_text_and_no_line_is_forged():
    output = text(filled_with(HOSTILE), uncut=True)
    assert "[bold red]x[i][/]" in output
    assert r"\x1b[31m" in output
    assert not re.search(r"^\s*::", output, re.MULTILINE)


def test_a_long_path_stays_whole():
    path = "a folder/" * 12 + "a.cc"
    assert f"--> {path}:3:1\n" in text(report(finding(location=Location(path, 3, 1))))


@pytest.mark.parametrize("padding", range(30, 70, 8))
def test_a_path_with_spaces_stays_whole_in_prose_and_tables(padding):
    path = "my models/run 2 (final)/last epoch.pt"
    sentence = "word " * (padding // 5) + f"in {path} and " + "more " * 20
    sample = report(
        finding(key=Key(file=path, code="weight"), location=None, details=(sentence,)),
        tables=(Table("t", "T", ({"file": path, "why": sentence, "more": sentence},)),),
    )
    assert text(sample).count(path) == 5


def test_code_in_a_fix_is_not_wrapped():
    code = "if (" + " && ".join(["rows <= SIZE_MAX / columns"] * 4) + ")"
    assert f"\n         {code}\n" in text(report(finding(fix=f"test first:\n    {code}")))


def test_a_long_trace_keeps_its_cause_and_its_harm():
    steps = [Step(Location("ops/cumprod.cc" if n else "api.c", n + 1), f"s{n}") for n in range(9)]
    sample = report(finding(trace=tuple(steps)))
    assert (
        "   = trace:\n"
        "       api.c:1: s0\n"
        "       line 2: s1\n"
        "       … and 5 more steps (--all shows them)\n"
        "       line 8: s7\n"
        "       line 9: s8\n"
    ) in text(sample)
    assert "line 5: s4" in text(sample, uncut=True)


def on(target, line):
    key = Key(file="a.c", code=f"cast {line}", variant=target)
    return finding(key=key, location=Location("a.c", line), evidence={"arch": target})


def test_a_site_shows_once_with_its_targets():
    targets = ("x86", "armv7", "wasm32")
    extent = Extent(checked=tuple(Key(file="a.c", variant=target) for target in targets))
    output = text(report(*(on(t, 1) for t in targets), on("armv7", 2), extent=extent))
    assert output.count("-->") == 2
    assert "= on every target checked: x86, armv7, wasm32\n" in output
    assert "= only on: armv7\n" in output
    assert output.endswith("Failed: 4 warnings over 3 targets\n")
    assert "only on" not in text(report(on("x86", 1)))


def test_notes_on_sizes_are_counted_unless_they_fail_the_run():
    notes = [finding(rule="narrowing", severity=Severity.NOTE)] * 2
    assert text(report(*notes)).startswith("2 notes: narrowing (--all shows them)\n")
    assert text(report(*notes), uncut=True).count("-->") == 2
    assert text(report(*notes, gate=Gate(fail_on=Severity.NOTE))).count("-->") == 2


def test_a_survey_gives_its_worst_findings_by_headline():
    others = [replace(drift(f"op{n}"), group=None) for n in range(9)]
    others[-1] = replace(others[-1], rule="error-growth")
    sample = report(drift("sum"), drift("mean"), *others, survey=True)
    lines = text(sample).splitlines()
    assert lines[0].startswith("warning[narrow-accumulator]: numpy adds float16 in float16")
    assert "(2 cases)" in lines[1]
    assert "… and 6 more warnings (--all shows them)" in lines
    assert "warning[error-growth]: " in text(sample)
    assert "fix:" not in text(sample)
    assert text(sample, uncut=True).count("fix:") == 10


def test_a_run_with_no_input_keeps_to_one_screen():
    many = [on("x86", line) for line in range(1, 40)]
    unchecked = tuple(Unchecked(f"src/file{n}.c", f"reason {n % 9}") for n in range(99))
    output = text(report(*many, unchecked=unchecked, overview=True))
    assert len(output.splitlines()) <= 50
    assert output.startswith("warning[size-truncation]: a.c:1: int64_t becomes size_t")
    assert "name a path: opcheck build-check ." in output
    assert "fix:" in text(report(*many[:2], overview=True))


@given(
    before=st.text("ab \t漢", max_size=150),
    after=st.text("ab \t漢", max_size=150),
    width=st.sampled_from([60, 80, 120]),
)
def test_the_carets_stay_under_the_fault(before, after, width):
    at = Location("a.cc", 7, len(before) + 1)
    sample = report(finding(snippet=f"{before}XYZ{after}", location=at, span=3))
    output = text(sample, width=width)
    (source,) = [line for line in output.splitlines() if "XYZ" in line]
    (carets,) = [line for line in output.splitlines() if "^" in line]
    assert carets[cell_len(source.partition("XYZ")[0]) :] == "^^^"
    assert widest(output) <= width


def test_a_long_list_is_cut_with_the_count_of_the_rest():
    warnings = [finding(message=f"fault {n};") for n in range(50)]
    notes = [finding(rule="narrowing", severity=Severity.NOTE, evidence={})] * 10
    sample = report(*notes, *warnings)
    output = " ".join(text(sample).split())
    assert "fault 19;" in output
    assert "fault 20;" not in output
    assert "30 more warnings, 7 more notes: 30 size-truncation, 7 narrowing (--all" in output
    assert text(sample, uncut=True).count("-->") == 60


def test_findings_with_one_cause_show_as_one():
    sample = report(*(finding(location=Location("a.cc", n), group="a macro") for n in range(1, 31)))
    assert text(sample).count("warning[") == 1
    assert "25 more (--all" in text(sample)
    assert all(f"a.cc:{n}" in text(sample, uncut=True) for n in range(1, 31))


def test_a_group_lists_what_differs():
    tensors = [
        finding(location=None, key=Key(file="model.pt", code=name), group="g") for name in "ab"
    ]
    assert "also in:\n       b\n" in text(report(*tensors))
    one_line = [finding(key=Key(name=f"f({dtype})"), group="g") for dtype in ("float16", "float32")]
    assert "also in:\n       f(float32)\n" in text(report(*one_line))


def test_long_tables_and_reasons_are_cut():
    table = Table("t", "T", tuple({"name": f"row{n}z", "n": n} for n in range(100)))
    unchecked = tuple(Unchecked(f"file{n}z", f"reason {n % 20}") for n in range(200))
    sample = report(tables=(table,), unchecked=unchecked)
    assert "76 more rows" in text(sample)
    assert "120 more" in text(sample)
    whole = text(sample, uncut=True)
    assert all(f"row{n // 2}z" in whole and f"file{n}z" in whole for n in range(200))


def test_a_wide_matrix_goes_in_bands_and_loses_no_cell():
    rows = [
        {"op": f"op{r}", "dtype": f"type{c}", "v": f"<{r},{c}>"} for r in "ab" for c in range(30)
    ]
    chart = Matrix(rows=("op",), column="dtype", cell="v")
    output = text(report(tables=(Table("m", "M", tuple(rows), chart),)))
    assert widest(output) <= 80
    assert all(row["v"] in output for row in rows)


def test_wide_cells_fold_and_lose_nothing():
    row = {"tensor": "x" * 70, "count": 123456, "why": "word " * 40}
    output = text(report(tables=(Table("t", "T", (row,)),)))
    assert widest(output) <= 80
    assert (output.count("x"), output.count("word"), output.count("123,456")) == (70, 40, 1)
    assert "x" * 70 in output


@pytest.mark.parametrize(
    ("sample", "line"),
    [
        (report(), "Passed: no findings"),
        (report(finding(severity=Severity.NOTE)), "Passed: 1 note"),
        (report(finding(), finding()), "Failed: 2 warnings"),
        (report(finding(), gate=Gate(fail_on=None)), "Done: 1 warning (--fail-on never)"),
        (
            report(finding(), gate=Gate(fail_on=None), survey=True),
            "Done: 1 warning (a survey exits 0 unless you set --fail-on)",
        ),
        (
            report(finding(), gate=Gate(fail_on=Severity.ERROR)),
            "Passed: 1 warning (--fail-on error)",
        ),
        (report(unchecked=(Unchecked("a", "b"),)), "Incomplete: no findings; 1 unchecked"),
        (replace(report(finding()), interrupted=True), "Interrupted: 1 warning"),
        (
            report(finding(), gate=Gate(baselined=1200, ignored=3, stale=(Stale("r", "s", 2),))),
            "Failed: 1 new warning; 1,200 in the baseline; 2 no longer found; 3 ignored",
        ),
    ],
)
def test_the_last_line_is_the_verdict(sample, line):
    assert text(sample).splitlines()[-1] == line


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (2**32, "4294967296"),
        (2048.0, "2048"),
        (99.99, "100"),
        (0.12345, "0.123"),
        (1.26e-40, "1.3e-40"),
    ],
)
def test_numbers(value, shown):
    assert show(value) == shown


def test_a_failed_run_says_how_to_accept_its_findings():
    hint = "--baseline FILE --update-baseline"
    assert hint in text(report(finding()))
    assert hint not in text(report(finding(), gate=Gate(baselined=3)))
    assert hint not in text(report(finding(severity=Severity.NOTE)))


def test_a_place_shows_a_command_line_up_to_its_first_hidden_value():
    key = Key(program=("sox", "in.wav", "***", "***", "reverb"), scope="libsox.so")
    output = text(report(replace(finding(), key=key, location=None)))
    assert "--> sox in.wav: libsox.so\n" in output
