"""A name may change a finding's rank, and never whether there is one."""

import random
import re
import subprocess
from pathlib import Path

import pytest

import opcheck
from opcheck.sizes import toolchain
from opcheck.sizes.sources import only_code
from opcheck.sizes.targets import TARGETS

CASES = Path(__file__).parent / "cases"
IDENTIFIER = re.compile(rb"(?<![\w#])[A-Za-z]\w*")
KEYWORDS = b"if else for do while goto switch case default break return sizeof inline catch try"
KEYWORDS += b" thread_local"
MISLEADING = [
    "rand",
    "hash",
    "seed",
    "alloc",
    "read",
    "index",
    "offset",
    "size",
    "count",
    "free",
    "resize",
    "at",
    "numel",
]


def library_names(source, is_cxx):
    """Every word in the headers that `source` includes."""
    includes = b"\n".join(re.findall(rb"^#include.*", source, re.MULTILINE))
    command = [*toolchain.clang(TARGETS["x86"], cxx=is_cxx), "-I", opcheck.get_include()]
    command += ["-E", "-dD", "-x", "c++" if is_cxx else "c", "-"]
    text = subprocess.run(command, input=includes, capture_output=True, check=True).stdout
    return {*IDENTIFIER.findall(text), *KEYWORDS.split()}


def renamed(source, kept, seed):
    rng = random.Random(seed)
    declared = sorted(set(IDENTIFIER.findall(only_code(source))) - kept)
    names = {
        name: f"{rng.choice(MISLEADING)}_{rng.choice(MISLEADING)}{number}".encode()
        for number, name in enumerate(declared)
    }
    lines = (
        line
        if line.startswith(b"#include")
        else IDENTIFIER.sub(lambda m: names.get(m[0], m[0]), line)
        for line in source.split(b"\n")
    )
    return b"\n".join(lines), len(names)


@pytest.mark.parametrize(
    "name",
    [
        "arithmetic.c",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("uses.c", "guards.c", "patterns.cc", "library.cc")
        ),
    ],
)
def test_renaming_what_a_case_declares_changes_no_finding(project, name):
    source = (CASES / name).read_bytes()
    changed, count = renamed(source, library_names(source, name.endswith(".cc")), seed=14)
    assert count > 15
    found = []
    for text in (source, changed):
        project.write(name, text)
        run = project.check(name)
        assert run.report["unchecked"] == []
        found.append(sorted((f["location"]["line"], f["rule"]) for f in run.findings()))
    assert found[0]
    assert found[0] == found[1]
