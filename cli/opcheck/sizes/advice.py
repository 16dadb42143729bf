"""Words the failures of a run, so that files with one cause share one message and one remedy."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from opcheck.report import display_path
from opcheck.sizes.clang.outcome import MissingHeader
from opcheck.sizes.project.configuring import BuildSystem, build_system_of, header_templates
from opcheck.sizes.project.plan import BuildPlan
from opcheck.sizes.project.roots import top_of
from opcheck.sizes.running import Result

_REMEDIES = {
    r"Python\.h|(?:numpy|pybind11|nanobind|torch|ATen|c10|paddle)/.*": (
        "name an environment that has it with --python"
    ),
    r"(?i)win(?:dows|sock2?|base|def)\.h|ws2tcpip\.h|(?:intrin|io|direct|tchar|conio|crtdbg)\.h": (
        "it belongs to Windows: use --arch x86-windows"
    ),
    r"emscripten(?:\.h|/.*)": (
        "it is in Emscripten's SDK: use --arch emscripten -I SDK/cache/sysroot/include"
    ),
    r"android/.*|jni\.h": (
        "it is in the NDK: use --arch android-armv7 -I NDK/…/sysroot/usr/include"
    ),
}
_GENERATED_NAME = re.compile(r"(?:\w+[_-])?(?:config|export|version)\.h(?:pp)?|.*\.pb\.h")


class Adviser:
    def __init__(self, plan: BuildPlan, failed: Sequence[Result]) -> None:
        selection = plan.selection
        self._folder = next(iter(selection.folders), None) or os.path.dirname(min(selection.named))
        self._has_database = any(group.entries for group in selection.groups)
        self._places = defaultdict[str, set[object]](set)
        for result in failed:
            if missing := result.outcome.missing_header:
                self._places[missing.name].add(missing.place)

    @functools.cached_property
    def build_system(self) -> BuildSystem | None:
        """The one that could write the compile database which this run lacks."""
        return None if self._has_database else build_system_of(self._folder)

    def reason(self, result: Result) -> str:
        missing = result.outcome.missing_header
        return self._for_header(missing) if missing else result.outcome.failure

    def _for_header(self, missing: MissingHeader) -> str:
        name = os.path.basename(missing.name)
        template = self._templates.get(name)
        if self.build_system and (template or _GENERATED_NAME.fullmatch(name)):
            headers = ", ".join(sorted(filter(self._is_generated, self._places))[:3])
            command = self.build_system.command
            return f"the build has yet to generate {headers}: run `{command}` to configure it"
        place = missing.place if len(self._places[missing.name]) == 1 else None
        where = f" at {display_path(place.path)}:{place.line}" if place else ""
        remedy = (
            f"it is made from {display_path(template)}, so configure or build the project first"
            if template
            else _remedy(missing.name)
        )
        return f"the header {missing.name} was not found{where}: {remedy}"

    def _is_generated(self, header: str) -> bool:
        name = os.path.basename(header)
        return name in self._templates or bool(_GENERATED_NAME.fullmatch(name))

    @functools.cached_property
    def _templates(self) -> Mapping[str, str]:
        root = self.build_system.root if self.build_system else top_of(self._folder)
        return header_templates(root)


def _remedy(header: str) -> str:
    for pattern, remedy in _REMEDIES.items():
        if re.fullmatch(pattern, header):
            return remedy
    # A bare name such as platform.h is in many an unrelated library's folder.
    installed = sorted(Path("/usr/include").glob("*/")) if "/" in header else []
    for folder in installed:
        if "-linux-" not in folder.name and os.path.isfile(folder / header):
            return f"try -I {folder}"
    return "give its folder with -I, or a compile database with -p"
