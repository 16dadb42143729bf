"""A team adopts build-check on an old project, by the steps of docs/ci.md."""

import json
import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import ROOT, Run, opcheck

GUIDE = (ROOT / "docs" / "ci.md").read_text("utf-8")

HEAD = "#include <stdint.h>\n#include <stdlib.h>\n"
ROWS = "void *rows(int64_t n) {\n  return malloc(n);\n}\n"
COLUMNS = "void *columns(int64_t m) {\n  return calloc(m, 1);\n}\n"
BAD_CAST = "void *scratch(int64_t k) {\n  return malloc((size_t)k);\n}\n"

COUNTERS = {
    "text": lambda out: out.count("warning["),
    "json": lambda out: len(json.loads(out)["findings"]),
    "markdown": lambda out: out.count("**warning**"),
    "github": lambda out: len(re.findall("^::", out, re.MULTILINE)),
    "sarif": lambda out: len(json.loads(out)["runs"][0]["results"]),
    "junit": lambda out: len(ElementTree.fromstring(out).findall(".//failure")),
    "html": lambda out: out.count("<article"),
}


def shell(script, cwd):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    env = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
    done = subprocess.run(["sh", "-c", script], cwd=cwd, env=env, capture_output=True, text=True)
    return Run(done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With a baseline recorded, the code moved about, and then one bad cast added."""
    root = tmp_path_factory.mktemp("project")
    (root / "src").mkdir()
    (root / ".git").mkdir()
    (root / "opcheck.toml").write_text(re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1])
    (root / "src/a.c").write_text(HEAD + ROWS + COLUMNS)
    assert opcheck("build-check", "--update-baseline", cwd=root).status == 0

    (root / "src/a.c").write_text(HEAD + "/* Moved down. */\n" + COLUMNS.replace("  ", "\t"))
    (root / "src/b é.c").write_text(HEAD + ROWS)
    moved = opcheck("build-check", cwd=root / "src")
    assert moved.stdout.endswith("Passed: no new findings; 2 in the baseline\n")
    assert moved.status == 0

    (root / "src/b é.c").write_text(HEAD + BAD_CAST + ROWS)
    assert opcheck("build-check", "--output", "run.json", cwd=root).status == 1
    return root


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in COUNTERS if name != "html"),
        pytest.param("html", marks=pytest.mark.needs("jinja2", "matplotlib")),
    ],
)
def test_one_bad_cast_is_one_finding_in_each_format(project, name):
    run = opcheck("build-check", "--format", name, cwd=project)
    assert (run.status, COUNTERS[name](run.stdout)) == (1, 1)
    assert "unchecked-cast" in run.stdout


def test_render_gives_what_the_run_gives(project):
    opcheck("build-check", "--output", "again.json", cwd=project)
    assert (
        opcheck("render", "again.json", cwd=project).stdout
        == opcheck("build-check", cwd=project).stdout
    )


def test_the_documented_github_job(project):
    steps = re.findall(r"^ +(?:- run: )?(opcheck .*opcheck\.json.*)$", GUIDE, re.MULTILINE)
    runs = [shell(step, project) for step in steps]
    assert [run.status for run in runs] == [1, 0, 0, 0]
    assert runs[1].stdout.startswith("::warning file=src/b é.c,line=4,")
    assert "**Failed:** 1 new warning" in (project / "summary.md").read_text("utf-8")
    assert '"uri": "src/b%20%C3%A9.c"' in (project / "opcheck.sarif").read_text()


def test_the_pre_commit_hook_checks_the_files_it_is_given(project):
    entry = re.search("entry: (.*)", Path(ROOT, ".pre-commit-hooks.yaml").read_text())[1]
    assert shell(f"{entry} src/a.c", project).status == 0
    assert shell(f"{entry} src/a.c {shlex.quote('src/b é.c')}", project).status == 1


@pytest.mark.parametrize(
    ("name", "pattern"), [("sarif", r'Hash": (.*)'), ("junit", r'<testcase .*? name="(.*?)"')]
)
def test_servers_get_the_same_names_from_any_folder(project, name, pattern):
    runs = [opcheck("build-check", "--format", name, cwd=project / f) for f in (".", "src", ".git")]
    first, *others = [re.findall(pattern, run.stdout) for run in runs]
    assert first
    assert others == [first, first]
