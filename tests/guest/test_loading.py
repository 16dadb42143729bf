import sys

import pytest

from opcheck.guest.loading import LoadError, load_callable


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "Mes Opés.PY").write_bytes("\ufeffdef f():\r\n    return 'é'\r\n".encode())
    assert load_callable("Mes Opés.PY:f")() == "é"


def test_a_file_in_a_package_or_its_module_name(tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/__init__.py").write_text("N = 3")
    (tmp_path / "kit/ops.py").write_text("from . import N\nclass A:\n    f = lambda: N")
    assert load_callable("kit/ops.py:A.f")() == load_callable("kit.ops:A.f")() == 3


def test_a_file_named_like_a_loaded_module(tmp_path):
    (tmp_path / "os.py").write_text("def f(): return 1")
    assert load_callable("os.py:f")() == 1
    assert hasattr(sys.modules["os"], "getcwd")


@pytest.mark.parametrize(
    ("source", "spec", "cause"),
    [
        ("", "mine.py", "is not FILE.py:NAME"),
        ("", "other.py:f", "no such file"),
        ("total = sum", "mine.py:totl", "did you mean total"),
        ("f = 1", "mine.py:f", "not callable"),
        ("raise SystemExit(4)", "mine.py:f", "raised SystemExit: 4"),
        ("def f(:", "mine.py:f", "SyntaxError"),
    ],
)
def test_refusals(tmp_path, source, spec, cause):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(LoadError, match=cause):
        load_callable(spec)
