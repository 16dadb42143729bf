"""--flush-to: decides where the copy goes, and writes it atomically."""

import os
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck import files, inputs
from opcheck.denormals.weights.formats.reader import WorkerPool
from opcheck.denormals.weights.sources import WeightsFile
from opcheck.denormals.weights.tensors import SideFile
from opcheck.errors import OpcheckError
from opcheck.progress import Advance


@dataclass(frozen=True)
class CopyTarget:
    path: Path
    is_folder: bool
    force: bool


def plan(
    given: str | Path, paths: Sequence[Path], found: Sequence[WeightsFile], *, force: bool
) -> CopyTarget:
    """Where the copy goes. A bad destination is refused here, before a long scan."""
    out = Path(given)
    is_folder = len(paths) > 1 or os.path.isdir(paths[0]) or found[0].is_index
    is_folder |= str(given).endswith(("/", os.sep)) and not os.path.isdir(out)
    if not is_folder and os.path.isdir(out):
        out /= paths[0].name
    if is_folder and os.path.isfile(out):
        raise OpcheckError(f"--flush-to {out} already exists as a file, and the copy is a folder")
    files.check_destination(out, force=force, inputs=[*paths, *(file.path for file in found)])
    real = Path(os.path.realpath(out))
    for path in filter(os.path.isdir, paths):
        if real.is_relative_to(os.path.realpath(path)):
            raise OpcheckError(f"--flush-to {out} lies inside its input, {path}")
    for place, count in Counter(file.relative for file in found if file.relative).items():
        if count > 1:
            raise OpcheckError(f"--flush-to {out}: {count} inputs would be copied to {place}")
    return CopyTarget(out, is_folder, force)


def write(
    target: CopyTarget, found: Sequence[WeightsFile], workers: WorkerPool, advance: Advance
) -> list[Path]:
    """Flush the checkpoints and copy a folder's other files. Return the paths left out."""
    left_out = [file.path for file in found if not file.relative]
    flushed = _flushed_files(found)
    unchanged = dict(_other_files(found, left_out)) if target.is_folder else {}
    originals = [*flushed.values()]
    if target.is_folder:
        originals = _in_the_way(target.path, flushed | unchanged)
    with files.creating(target.path, force=target.force, inputs=originals) as draft:
        for file in (file for file in found if file.reader):
            assert file.reader and file.relative
            reader = file.reader(workers)
            copy = draft / file.relative if target.is_folder else draft
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                (reader.flush if target.is_folder else reader.flush_alone)(file.path, copy)
            except (OpcheckError, zipfile.BadZipFile, zlib.error) as error:
                raise OpcheckError(f"cannot flush {file.path}: {error}") from error
            inputs.keep_private(file.path, copy)
            advance()
        for place, path in unchanged.items():
            if place not in flushed:
                (draft / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, draft / place)
    return left_out


def _flushed_files(found: Iterable[WeightsFile]) -> dict[Path, Path]:
    """Map each checkpoint's and side file's place in the copy to its original."""
    origins: dict[Path, Path] = {}
    for file in (file for file in found if file.reader):
        assert file.relative
        origins[file.relative] = file.path
        for side in file.all(SideFile):
            place = file.relative.parent / side.name
            if not origins.setdefault(place, side.path).samefile(side.path):
                raise OpcheckError(f"--flush-to: two data files would be copied to {place}")
    return origins


def _other_files(found: Iterable[WeightsFile], left_out: list[Path]) -> Iterator[tuple[Path, Path]]:
    """The place and the original of each file that is no checkpoint, hidden folders included."""
    for other in found:
        if other.reader or not other.relative:
            continue
        paths: Iterable[Path] = [other.path]
        if os.path.isdir(other.path):
            paths = inputs.walk(other.path, lambda path, _: left_out.append(path), lambda _: False)
        for path in paths:
            if os.path.isfile(path) and os.access(path, os.R_OK):
                yield other.relative / path.relative_to(other.path), path
            else:
                left_out.append(path)


def _in_the_way(folder: Path, origins: Mapping[Path, Path]) -> list[Path]:
    """The originals that the copy would replace, found without comparing every pair of files."""
    places = {os.path.normcase(os.path.realpath(folder / place)) for place in origins}
    return [p for p in origins.values() if os.path.normcase(os.path.realpath(p)) in places]
