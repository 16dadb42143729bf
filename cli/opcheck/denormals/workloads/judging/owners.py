"""Names the user's function that a site is in. A library's own symbol varies with the CPU."""

import ast
import functools
import os
from pathlib import Path
from warnings import catch_warnings

from opcheck.binary.demangling import short_symbol
from opcheck.binary.lines import SourceLine
from opcheck.denormals.workloads.judging.places import code_name
from opcheck.denormals.workloads.sites import SubnormalSite

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONGEST_CODE = 120


@functools.cache
def _tree(path: str) -> ast.AST | None:
    try:
        with catch_warnings(action="ignore"):
            return ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _python_owner(at: SourceLine) -> str:
    """The enclosing function's name, or the statement itself at module level."""
    tree, file = _tree(at.path), os.path.basename(at.path)
    around = [
        node
        for node in (ast.walk(tree) if tree else ())
        if isinstance(node, ast.stmt) and node.lineno <= at.line <= (node.end_lineno or 0)
    ]
    name = ".".join(node.name for node in around if isinstance(node, _SCOPES))
    if around and not name:
        name = ast.unparse(around[-1]).partition("\n")[0][:_LONGEST_CODE]
    return f"{name} ({file})" if name else file


def owner(site: SubnormalSite) -> str:
    if site.function:
        # Compilers name the copies that they make f.constprop.0, f.avx2 and so on.
        return short_symbol(site.function).partition(".")[0]
    return _python_owner(site.place.python) if site.place.python else code_name(site)
