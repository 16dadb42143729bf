import json

import pytest

from harness import check

PRELUDE = "#include <stdint.h>\n#include <stddef.h>\n"


class Project:
    """A folder to fill and check. Sources get two lines of includes before their text."""

    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_code = path.suffix.lower() in (".c", ".cc", ".h", ".hpp")
        path.write_bytes(text if isinstance(text, bytes) else (PRELUDE * is_code + text).encode())
        return path

    def database(self, *entries, name="compile_commands.json"):
        """From (file, command) pairs; a command that is a list becomes `arguments`."""
        rows = [
            {"directory": str(self.root), "file": file}
            | {"command" if isinstance(command, str) else "arguments": command}
            for file, command in entries
        ]
        return self.write(name, json.dumps(rows))

    def check(self, *args, **options):
        return check("build-check", *args, cwd=self.root, **options)

    def alarms(self, *args, **options):
        """(rule, path, line) of each, from a run that checked everything."""
        run = self.check(*args, **options)
        assert run.report["unchecked"] == []
        return sorted(
            (f["rule"], f["location"]["path"], f["location"]["line"]) for f in run.alarms()
        )


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")
