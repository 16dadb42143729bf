"""Finds and opens the models, checkpoints and libraries that the user names."""

import os
import posixpath
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from opcheck.errors import OpcheckError

FREE_EXPANSION = 1 << 30
"""An archive may always expand to this many bytes, which takes only seconds."""
EXPANSION_RATIO = 100
"""Beyond that, to this many times its own size."""

_LFS_POINTER = b"version https://git-lfs"


class ForbiddenError(OpcheckError):
    """The user has no permission to open the file, so its kind is unknown."""


def walk(
    folder: Path, refuse: Callable[[Path, str], None], skip: Callable[[Path], bool]
) -> Iterator[Path]:
    """Every file below `folder`, sorted. Links to folders are followed, except to a parent."""

    def visit(current: Path, above: frozenset[str]) -> Iterator[Path]:
        real = os.path.realpath(current)
        if any(Path(other).is_relative_to(real) for other in above):
            return
        try:
            with os.scandir(current) as listing:
                entries = sorted((entry.name, os.path.isdir(entry)) for entry in listing)
        except OSError as error:
            refuse(current, f"cannot read it: {error.strerror}")
            return
        for name, is_folder in entries:
            if not is_folder:
                yield current / name
            elif not skip(current / name):
                yield from visit(current / name, above | {real})

    return visit(folder, frozenset())


@contextmanager
def reading() -> Iterator[None]:
    """Turn the errors of a file or an archive into a reason that the user can read."""
    try:
        yield
    except OSError as error:
        kind = ForbiddenError if isinstance(error, PermissionError) else OpcheckError
        raise kind(f"cannot read it: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError) as error:
        cause = str(error) or "it ends early"
        raise OpcheckError(f"a truncated or damaged archive: {cause}") from error


def first_bytes(path: Path) -> bytes:
    """The start of a file. Refuses dangling links, devices, empty files and Git LFS pointers."""
    with reading():
        if not path.exists():
            dangling = "a link to a file that does not exist"
            raise OpcheckError(dangling if path.is_symlink() else "no such file or folder")
        if not stat.S_ISREG(path.stat().st_mode):
            raise OpcheckError("not a regular file")
        with path.open("rb") as file:
            head = file.read(512)
    if not head:
        raise OpcheckError("the file is empty")
    if head.removeprefix(b"\xef\xbb\xbf").startswith(_LFS_POINTER):
        raise OpcheckError("a Git LFS pointer, not the file itself: run git lfs pull")
    return head


def parse_zip(file: Path | IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (NotImplementedError, ValueError) as error:
        raise zipfile.BadZipFile(error) from error


def open_archive(path: Path) -> zipfile.ZipFile:
    """Open a zip file, if all its members can be read in bounded time and memory."""
    with reading():
        archive = parse_zip(path)
        try:
            _check_members(archive.infolist(), path.stat().st_size)
        except OpcheckError:
            archive.close()
            raise
    return archive


def expansion_limit(size: int) -> int:
    return max(FREE_EXPANSION, EXPANSION_RATIO * size)


def _check_members(members: list[zipfile.ZipInfo], size: int) -> None:
    # zipfile never yields more than a member declares, so the declared sizes are a true bound.
    expanded = sum(member.file_size for member in members)
    if expanded > expansion_limit(size):
        is_torch = any(member.filename.endswith("/data.pkl") for member in members)
        advice = (
            "scan the file that torch.save wrote" if is_torch else "unzip it and scan the folder"
        )
        raise OpcheckError(
            f"an archive that expands from {size:,} to {expanded:,} bytes: the limit is "
            f"{FREE_EXPANSION >> 30} GiB or {EXPANSION_RATIO} times its size, whichever is more. "
            f"If you trust it, {advice}"
        )
    for member in members:
        if member.flag_bits & 0x61:
            raise OpcheckError(f"{member.filename} in the archive is encrypted")
        # zipfile expands the other methods without a bound on each read.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise OpcheckError(f"{member.filename} is compressed by a method other than deflate")


def keep_private(original: Path, copy: Path) -> None:
    """Give other users no more access to a copy than they have to its original."""
    copy.chmod(copy.stat().st_mode & (original.stat().st_mode | 0o600))


def first_few(names: Sequence[str]) -> str:
    """Such as "a, b, c and 2 more"."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def stays_inside(relative: str) -> bool:
    """Whether a path read from a file, with either kind of slash, stays within its folder."""
    tidy = posixpath.normpath(relative.replace("\\", "/"))
    has_drive = tidy[1:3] == ":/" or bool(os.path.splitdrive(tidy)[0])
    return not (tidy.startswith(("/", "../")) or tidy == ".." or has_drive or "\0" in tidy)
