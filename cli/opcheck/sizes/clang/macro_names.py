"""Finds the headers that declare functions whose names are made by macros, as in X(plan)."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from opcheck.sizes.clang.compiler import Passage
from opcheck.sizes.project.languages import is_header
from opcheck.sizes.sources import Sources, function_names
from opcheck.sizes.summaries import Linkage, Summary


def with_headers(
    summary: Summary, sources: Sources, preprocess: Callable[[], Iterable[Passage]]
) -> Summary:
    """Only a unit that defines such a function is preprocessed."""
    renamed = {
        owner: function
        for owner, function in summary.functions.items()
        if function.linkage is Linkage.EXTERNAL
        and owner == f"@{function.name}"
        and function.name not in sources.derived(function.place.path, function_names)
    }
    if not renamed:
        return summary
    texts: dict[str, list[bytes]] = {path: [] for path in summary.files if is_header(path)}
    for passage in preprocess():
        texts.get(passage.path, []).append(passage.text)
    names = {path: function_names(b"".join(parts)) for path, parts in texts.items()}
    declared = {
        owner: replace(function, headers=tuple(h for h in names if function.name in names[h]))
        for owner, function in renamed.items()
    }
    return replace(summary, functions={**summary.functions, **declared})
