import os

import pytest
from hypothesis import settings

from harness import is_present

# Otherwise importing onnxruntime starts an uploader.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests that run pytest themselves compare its output.
os.environ.pop("PYTEST_ADDOPTS", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require-all", action="store_true", help="fail, not skip, when a real part is missing"
    )


def pytest_runtest_setup(item):
    parts = [part for mark in item.iter_markers("needs") for part in mark.args]
    if missing := [part for part in parts if not is_present(part)]:
        stop = pytest.fail if item.config.getoption("--require-all") else pytest.skip
        stop(f"not installed: {', '.join(missing)}")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
