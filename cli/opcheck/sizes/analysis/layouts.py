"""Structs whose size or offsets differ between the target and the baseline."""

import re
from collections.abc import Callable, Iterator

from opcheck.sizes.ir.debug import Debug
from opcheck.sizes.records import LayoutChange, Place

_TYPEDEF = re.compile(r'name: "(\w+)".* baseType: (!\d+)')
_Key = tuple[Place, str]


def layout_changes(
    target: Debug, baseline: Debug, is_own: Callable[[str], bool]
) -> Iterator[LayoutChange]:
    theirs = _records(baseline, is_own)
    for (place, name), node in _records(target, is_own).items():
        if (twin := theirs.get((place, name))) is None:
            continue
        offsets, wanted = _offsets(target, node), _offsets(baseline, twin)
        moved = next((f for f, offset in offsets.items() if wanted.get(f, offset) != offset), "")
        size, baseline_size = _bytes(target, node, "size"), _bytes(baseline, twin, "size")
        if moved or size != baseline_size:
            yield LayoutChange(
                place,
                name,
                size,
                baseline_size,
                moved,
                offsets.get(moved, 0),
                wanted.get(moved, 0),
                _has_pointers(target, node),
            )


def _records(debug: Debug, is_own: Callable[[str], bool]) -> dict[_Key, str]:
    records = {}
    typedefs = (debug.raw(node) for node in debug.containing("DW_TAG_typedef"))
    aliases = {found[2]: found[1] for text in typedefs if (found := _TYPEDEF.search(text))}
    for node in debug.containing("distinct !DICompositeType("):
        file = debug.raw(node).partition(" file: ")[2].partition(",")[0]
        if not file or not is_own(debug.file(file)):
            continue
        fields = debug.fields(node)
        is_closure = fields["tag"] == "DW_TAG_class_type" and "name" not in fields
        if "size" in fields and fields["tag"] != "DW_TAG_enumeration_type" and not is_closure:
            records[
                Place(debug.file(file), debug.position(node)[0]),
                debug.name(node) or aliases.get(node, ""),
            ] = node
    return records


def _bytes(debug: Debug, node: str, key: str) -> int:
    bits = debug.fields(node).get(key, "0")
    return int(bits) // 8 if bits.isdigit() else 0


def _members(debug: Debug, node: str) -> list[str]:
    elements = debug.items(debug.fields(node).get("elements", ""))
    kinds = ("DW_TAG_member", "DW_TAG_inheritance")
    parts = (element for element in elements if any(kind in debug.raw(element) for kind in kinds))
    return [part for part in parts if "StaticMember" not in debug.raw(part)]


def _offsets(debug: Debug, node: str) -> dict[str, int]:
    return {
        debug.name(m): _bytes(debug, m, "offset") for m in _members(debug, node) if debug.name(m)
    }


def _has_pointers(debug: Debug, node: str) -> bool:
    fields = debug.fields(node)
    if "pointer" in fields.get("tag", "") or "reference" in fields.get("tag", ""):
        return True
    if "FwdDecl" in fields.get("flags", ""):
        return True
    if "baseType" in fields:
        return _has_pointers(debug, fields["baseType"])
    return any(_has_pointers(debug, member) for member in _members(debug, node))
