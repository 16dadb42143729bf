"""Reading files back in the forms that editors and shells save them."""

import codecs
import json
import sys
from pathlib import Path
from typing import Any

from opcheck.errors import OpcheckError

MAX_BYTES = 1 << 29


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its mark, which is what PowerShell's > writes. "-" is stdin."""
    if str(path) == "-" and sys.stdin is None:
        raise OpcheckError("cannot read standard input: it is closed")
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb") as file:
            raw = bytearray()
            while len(raw) <= MAX_BYTES and (chunk := file.read(1 << 20)):
                raw += chunk
    except OSError as error:
        raise OpcheckError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise OpcheckError(f"cannot read {path}: it is larger than {MAX_BYTES >> 20} MiB")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise OpcheckError(f"cannot read {path}: byte {error.start} is not UTF-8 text") from error


def read_versioned(path: Path, what: str, key: str, version: int, renewal: str) -> dict[str, Any]:
    """The JSON object in `path`, whose `key` holds a format version that we know.

    `renewal` says how to bring the file up to date.
    """
    text = read_text(path)
    refusal = f"{path} is not an opcheck {what}"
    if not text.strip():
        raise OpcheckError(f"{refusal}: it is empty")
    if "\n<<<<<<< " in text:
        raise OpcheckError(
            f"{path} holds an unresolved merge conflict: take either side, then {renewal}"
        )
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OpcheckError(f"{refusal}: it is not valid JSON ({error})") from error
    if not isinstance(data, dict) or key not in data:
        raise OpcheckError(f'{refusal}: it has no "{key}" key')
    if type(data[key]) is not int:
        raise OpcheckError(f'{refusal}: "{key}" should be an integer, such as {version}')
    if data[key] != version:
        raise OpcheckError(
            f"{path} is a version {data[key]} {what}, and this opcheck reads version {version}"
        )
    return data
