"""The instruction sets that this build and this CPU share."""

from opcheck._native import ffi, lib

AVAILABLE: dict[str, int] = {
    ffi.string(lib.oc_isa_name(index)).decode(): index
    for index in range(lib.oc_isa_count())
    if lib.oc_isa_runs(index)
}
"""Name -> the extension's index, from the plainest to the widest."""

WIDEST = list(AVAILABLE)[-1]
