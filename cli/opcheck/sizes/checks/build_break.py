"""The code builds for the 64-bit reference and not for the target. clang finds these."""

import re

from opcheck.report import Rule, Severity
from opcheck.sizes.clang.outcome import ClangDiagnostic

BUILD_BREAK = Rule(
    name="build-break",
    severity=Severity.ERROR,
    summary="The code builds for 64 bits and not for the target",
    meaning="clang rejects the file only for the target. A warning counts if the project's "
    "-Werror makes it fatal.",
    why="int64_t, long and size_t have one width on 64-bit Linux, so braces, overloads and "
    "templates that mix them compile only there.",
    example="size_t shape[] = {rows, 4};  // rows is uint64_t",
    fix="Check the range, then cast. A bare cast mends the build and keeps the fault.",
)


def fix_for(diagnostic: ClangDiagnostic) -> str:
    if re.search(r"narrow|shorten|conversion", diagnostic.flag):
        return "check the range, then cast; a bare cast would build, and keep the fault"
    if "format" in diagnostic.flag:
        return "use %zu for size_t, and PRId64 or PRIu64 for 64-bit integers"
    if re.search(r"int128|undeclared|intrin|x86|target feature|bit mode", diagnostic.message):
        return "put it under an #if for the targets that have it, with a portable way for the rest"
    return "do not rely on long, size_t and the 64-bit integers having one type or one size"


def cause_of(diagnostic: ClangDiagnostic) -> str:
    """clang's message without the types, which is the same for breaks of one kind."""
    if re.match(r"use of undeclared|call to undeclared|unknown type|expected ", diagnostic.message):
        return "names are not declared"  # One that is missing sets off errors of all these kinds.
    return re.sub(r"(?: from(?: type)?| to| of type)? '.*", "", diagnostic.message)
