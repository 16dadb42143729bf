from pathlib import Path

import pytest

from opcheck.errors import OpcheckError
from opcheck.files import replacing, write_atomically


def test_a_link_and_its_target_s_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    target = tmp_path / "target"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("path", "cause"), [("/dev/full", "No space"), ("/no/such/x", "No such"), ("/", "directory")]
)
def test_failures_name_their_cause(path, cause):
    with pytest.raises(OpcheckError, match=f"cannot write {path}: .*{cause}"):
        write_atomically(Path(path), b"x")
