"""Puts the target's type sizes in place of those that a configure step found on its host."""

import glob
import os
import re

from opcheck.sizes.project.flags import Flags
from opcheck.sizes.project.includes import IncludeGraph
from opcheck.sizes.project.request import Unit
from opcheck.sizes.sources import Sources

_TYPES = {
    rb"(?:UNSIGNED_?|U)?LONG(?:_INT)?": b"__SIZEOF_LONG__",
    rb"(?:VOID|CHAR|INT)_?(?:P|PTR|STAR)|POINTER|PTHREAD_T": b"__SIZEOF_POINTER__",
    rb"S?SIZE_?T|PTRDIFF_T|(?:PY_)?U?INTP(?:TR_T)?": b"__SIZEOF_SIZE_T__",
    rb"WCHAR_T": b"__SIZEOF_WCHAR_T__",
    rb"LONG_?DOUBLE": b"__SIZEOF_LONG_DOUBLE__",
    rb"COMPLEX_LONGDOUBLE": b"(2*__SIZEOF_LONG_DOUBLE__)",
}
_SIZE = re.compile(
    rb"((?:#[ \t]*define[ \t]+|\A-D)(?:\w+_)?(?:SIZE_?OF_(\w+)|ALIGNOF_(LONG|SIZE_T))[ \t=]+)\d+\b"
)
_SIZE_TYPE = re.compile(
    rb"(#[ \t]*define[ \t]+\w+_(?:S?SIZE|PTRDIFF|U?INTPTR)_T[ \t]+)(u?)int64_t\b"
)
_CONFIGURATION = re.compile(r"conf|cfg", re.IGNORECASE)
_PYTHON_PROBES = re.compile(rb"#define HAVE_GCC_(?:UINT128_T|ASM_FOR_X64|ASM_FOR_X87) 1")
_NOT_ON_WINDOWS = b"""
#ifdef _WIN32
#undef HAVE_SYS_SELECT_H
#undef HAVE_ALLOCA_H
#undef NPY_HAVE_ENDIAN_H
#endif
"""


def header_for_target(path: str, content: bytes) -> bytes:
    """Only a configuration changes. Elsewhere, such a size is the code's own assumption."""
    return _resized(content) if _is_configuration(path) else content


def flag_for_target(flag: str) -> str:
    return os.fsdecode(_resized(os.fsencode(flag)))


def other_headers(unit: Unit, graph: IncludeGraph) -> dict[str, bytes]:
    """Those that are not the user's own, as in a build folder or a library."""
    names, folders = list(graph.reach(unit.path, unit.flags).libraries), unit.flags.search_path()
    copies = {}
    for name in names:
        if _is_configuration(name) and (path := graph.find(name, folders)):
            names += [inner for _, inner in graph.names(path) if inner not in names]
            original = graph.sources.content(path)
            if not graph.owns(path) and (content := _resized(original)) != original:
                copies[path] = content
    return copies | _python_headers(unit.flags, graph.sources)


def _is_configuration(path: str) -> bool:
    return _CONFIGURATION.search(os.path.basename(path)) is not None


def _python_headers(flags: Flags, sources: Sources) -> dict[str, bytes]:
    """Python.h and numpy's headers include these themselves."""
    copies = {}
    for folder in flags.search_path():
        python = os.path.join(folder, "pyconfig.h")
        if content := sources.content(python):
            if b"SIZEOF_LONG" not in content:
                # Debian's only forwards to the one for the architecture.
                name = glob.escape(os.path.basename(folder))
                real = sorted(glob.glob(f"/usr/include/*-linux-*/{name}/pyconfig.h"))
                content = sources.content(real[0]) if real else content
            copies[python] = _resized(_PYTHON_PROBES.sub(b"", content)) + _NOT_ON_WINDOWS
        numpy = os.path.join(folder, "numpy", "_numpyconfig.h")
        if content := sources.content(numpy):
            copies[numpy] = _resized(content) + _NOT_ON_WINDOWS
    return copies


def _resized(content: bytes) -> bytes:
    def resize(found: re.Match[bytes]) -> bytes:
        name = found[2] or found[3]
        sizes = (size for pattern, size in _TYPES.items() if re.fullmatch(pattern, name))
        return found[1] + size if (size := next(sizes, None)) else found[0]

    def retype(found: re.Match[bytes]) -> bytes:
        return found[1] + (b"__SIZE_TYPE__" if found[2] else b"__PTRDIFF_TYPE__")

    return _SIZE_TYPE.sub(retype, _SIZE.sub(resize, content))
