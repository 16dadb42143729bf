"""Which functions and fields the project's users can hand a value to."""

import fnmatch
import functools
import os
import re
from collections.abc import Collection, Iterable, Sequence

from opcheck.report import display_path
from opcheck.sizes.linking.functions import FunctionSummaries
from opcheck.sizes.project.languages import is_header
from opcheck.sizes.sources import Sources, function_names, static_prototypes
from opcheck.sizes.summaries import FunctionSummary, Linkage, Slot, Term, TermKind

_INCLUDE = f"{os.sep}include{os.sep}"
_SYSTEM_ROOTS = {"/", "/usr/", "/usr/local/"}
_INTERNAL = re.compile(
    r"^(?:src|source)/|[/_.-](?:priv(?:ate)?|protected|internal|details?|impl)(?:/|\.\w+$)", re.I
)
_CLIENT = re.compile(r"(?:^|[/_])(?:tests?|examples?|samples?|demos?|bench\w*|fuzz\w*)[/_.-]", re.I)
_VENDORED = re.compile(r"/(?:(?:third|3rd)[_-]?party|vendor|externals?|deps)/", re.I)
_LICENCES = ("LICENSE", "LICENSE.txt", "LICENSE.md", "COPYING")


class PublicApi:
    def __init__(
        self,
        project: FunctionSummaries,
        units: Collection[str],
        own: Collection[str],
        included: Collection[str],
        patterns: Sequence[str],
        sources: Sources,
    ) -> None:
        """`units` were compiled; `included` is all that they include, and `own` the user's part."""
        self._project = project
        self._files = own
        self._patterns = patterns
        self._sources = sources
        self._is_alone = len(units) == 1
        self._top = _shared_folder(units)
        parents = {path.rpartition(_INCLUDE)[0] + os.sep for path in included if _INCLUDE in path}
        self._roots = [
            root
            for root in sorted(parents - _SYSTEM_ROOTS)
            if any(path.startswith(root) for path in own)
        ]
        """The project's folders that have an include/ folder."""
        self._headers = {
            path
            for path in included
            if is_header(path) and (path in own or self._is_api_header(path))
        }
        self.has_function = functools.cache(self._is_public)
        self.has_field = functools.cache(self._is_left_to_users)
        self.is_vendored = functools.cache(self._is_vendored)

    def is_out_of_reach(self, owner: str) -> bool:
        """Whether users never run it: it is in a test or example, or no public call leads to it."""
        if (function := self._project.functions.get(owner)) is None:
            return False
        return owner not in self._in_reach or self._is_client(function.place.path)

    @functools.cached_property
    def _in_reach(self) -> set[str]:
        """Functions that a library or a virtual call may run count as entry points too."""
        project = self._project
        return project.reached_from(
            owner
            for owner, function in project.functions.items()
            if self.has_function(owner)
            or owner in project.pointers
            or (function.linkage is Linkage.HIDDEN and owner not in project.callers)
        )

    def stands_alone(self, owner: str) -> bool:
        """Whether its own analysis adds anything to that of its callers."""
        return not self._project.is_only_inlined(owner) or self.has_function(owner)

    def _is_client(self, path: str) -> bool:
        """Whether the file is a test or an example, which uses the project as its users would."""
        return _CLIENT.search(self._inside(path)) is not None

    def _is_vendored(self, path: str) -> bool:
        return bool(_VENDORED.search(self._inside(path))) or path.startswith(self._bundled)

    @functools.cached_property
    def _bundled(self) -> tuple[str, ...]:
        """The folders that have a licence of their own, and that the code around them calls."""
        functions, found = self._project.functions, set[str]()
        licensed = functools.cache(self._licensed_folder)
        for callee, callers in self._project.callers.items():
            if callee in functions and (folder := licensed(functions[callee].place.path)):
                paths = (functions[caller].place.path for caller in callers)
                if any(not path.startswith(folder) and not self._is_client(path) for path in paths):
                    found.add(folder)
        return tuple(found)

    def _licensed_folder(self, path: str) -> str:
        folder = os.path.dirname(path)
        while folder.startswith(self._top + os.sep):
            if any(self._sources.content(os.path.join(folder, name)) for name in _LICENCES):
                return folder + os.sep
            folder = os.path.dirname(folder)
        return ""

    def _inside(self, path: str) -> str:
        """From the folder that it shares with all the checked files."""
        return path[len(_shared_folder([self._top + os.sep, path])) :].replace(os.sep, "/")

    def _is_public(self, owner: str) -> bool:
        function = self._project.functions.get(owner)
        if function is None or function.linkage is Linkage.HIDDEN:
            return False
        if self._patterns:
            return self._matches(function.name) or self._is_declared(function, in_api=True)
        if self.is_vendored(function.place.path):
            return False  # The project is that library's only user.
        if self._root_of(function.place.path):
            if self._is_declared(function, in_api=True):
                return True
            # A header such as include/detail/x.h may hold the bodies of public functions.
            is_hidden = self._is_declared(function, in_api=False) and not self._is_installed(
                function.place.path
            )
            if is_hidden or owner in self._project.pointers:
                return False
        if self._is_alone and function.linkage is Linkage.EXTERNAL:
            return True
        callers = self._project.callers.get(owner, [])
        if self._is_client(function.place.path):
            return self._is_alone and not callers
        return self._are_clients(callers)

    def _are_clients(self, owners: Iterable[str]) -> bool:
        return all(self._is_client(self._project.functions[owner].place.path) for owner in owners)

    def _is_left_to_users(self, slot: Slot) -> bool:
        """Whether users set it, in a struct that they hand to a public function.

        A field that the project loads, works out or allocates is the project's own, even if users
        can see it. What they can put there is found by following its stores.
        """
        project = self._project
        setters = (w.owner for w in project.writers(slot) if _is_new(w.assignment.term, slot))
        return self.is_visible(slot) and self._are_clients(
            (*setters, *project.arrays.get(slot, ()))
        )

    def is_visible(self, slot: Slot) -> bool:
        field = self._project.fields.get(slot)
        if field is None or not field.is_public:
            return False
        if field.path not in self._headers:
            # A struct that a source file defines is opaque to the other files.
            return self._is_alone or field.path not in self._files
        is_restricted = bool(self._names[True]) if self._patterns else self._root_of(field.path)
        return not is_restricted or self._is_api_header(field.path)

    def _root_of(self, path: str) -> str:
        return next((root for root in self._roots if path.startswith(root)), "")

    def _is_api_header(self, path: str) -> bool:
        if self._patterns:
            shown = display_path(path)
            return self._matches(shown) or any(
                fnmatch.fnmatchcase(f"/{shown}", f"*/{pattern.removeprefix('./').strip('/')}{tail}")
                for pattern in self._patterns
                for tail in ("", "/*")
            )
        inside = path.removeprefix(self._root_of(path)).replace(os.sep, "/")
        return self._is_installed(path) and not _INTERNAL.search(inside)

    def _is_installed(self, path: str) -> bool:
        return any(path.startswith(root + _INCLUDE[1:]) for root in self._roots)

    def _matches(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns)

    def _is_declared(self, function: FunctionSummary, *, in_api: bool) -> bool:
        """Whether a header of the public interface declares it, or else whether another does."""
        path = function.place.path
        if path in self._headers:
            return (self._is_api_header(path) or function.name in self._prototypes) == in_api
        if function.linkage is Linkage.LOCAL:
            return False
        if function.headers:
            return any(self._is_api_header(header) == in_api for header in function.headers)
        # A method is declared by a header that has both its name and that of its class.
        owner, _, name = function.name.rpartition("::")
        return any(
            not owner or self._sources.spells(header, owner)
            for header in self._names[in_api].get(name, ())
        )

    @functools.cached_property
    def _prototypes(self) -> set[str]:
        """The static functions of the public interface whose bodies may be in other headers."""
        headers = filter(self._is_api_header, self._headers)
        return {name for path in headers for name in self._sources.derived(path, static_prototypes)}

    @functools.cached_property
    def _names(self) -> dict[bool, dict[str, list[str]]]:
        """The headers that name each function: those of the public interface, and the others."""
        names: dict[bool, dict[str, list[str]]] = {True: {}, False: {}}
        for path in self._headers:
            found = names[self._is_api_header(path)]
            found.setdefault("", []).append(path)
            for name in self._sources.derived(path, function_names):
                found.setdefault(name, []).append(path)
        return names


def _shared_folder(paths: Iterable[str]) -> str:
    # Not commonpath, which raises for files on two Windows drives.
    return os.path.dirname(os.path.commonprefix(list(paths)))  # noqa: RUF071


def _is_new(term: Term, field: Slot) -> bool:
    """Whether storing `term` in a field does more than give it a default, copy it or clamp it."""
    if term.kind is TermKind.MEMBER:
        return term.slot != field
    if term.kind in (TermKind.SLOT, TermKind.SUM, TermKind.LOOP_SUM) or not term.args:
        return term.kind is not TermKind.CONSTANT
    return any(_is_new(arg, field) for arg in term.args)
