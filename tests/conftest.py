import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_one_thread(tmp_path_factory):
    import torch

    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STUDY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    """A test's random tensors do not depend on the tests that ran before it."""
    import torch

    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if "STUDY_TEST_DATA" not in os.environ:
        pytest.skip("STUDY_TEST_DATA is not set")
    return Path(os.environ["STUDY_TEST_DATA"])


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `study` in this process, and returns its exit code, output and error output."""
    from study.cli import main

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["study", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
