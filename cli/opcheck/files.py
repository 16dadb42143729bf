"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opcheck.errors import OpcheckError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a new file beside `path`, which takes its place if the block succeeds."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".opcheck-{os.urandom(6).hex()}.tmp")
    try:
        draft.touch(exist_ok=False)
        try:
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OpcheckError(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: Path, content: bytes) -> None:
    # Renaming over /dev/null or a pipe would replace the device, not write to it.
    if path.exists() and not path.is_file():
        try:
            path.write_bytes(content)
        except OSError as error:
            raise OpcheckError(f"cannot write {path}: {error.strerror}") from error
        return
    with replacing(path) as draft:
        draft.write_bytes(content)
