import atexit
import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Two processes run the tests, so threads would only wait for each other. Their child processes inherit this.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# As in Ray's workers, large arrays are not handed back to the system.
os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**30), MALLOC_TRIM_THRESHOLD_=str(2**31 - 1))
gc.set_threshold(50_000)  # as the `study` command does
atexit.register(gc.freeze)


def pytest_addoption(parser):
    parser.addoption("--float32", action="store_true", help="train as on a processor without bfloat16")
    parser.addoption("--real-card", action="store_true", help="run the tests marked gpu on a real card")
    parser.addoption("--seed", type=int, default=0, help="another seed for the tests that train")


@pytest.fixture(scope="session", autouse=True)
def _options(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.samples.SEED", request.config.getoption("--seed"))
        if request.config.getoption("--float32"):
            patch.setattr("trainables.models.precision.processor_has_bfloat16", lambda: False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_one_thread(tmp_path_factory):
    import torch

    torch.set_num_threads(1)
    gc.freeze()  # the libraries' objects stay, so no collection need walk them
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STUDY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(autouse=True)
def _seeded(request):
    """A test's random tensors do not depend on the tests that ran before it."""
    import torch

    torch.manual_seed(request.config.getoption("--seed"))


@pytest.fixture(scope="session", autouse=True)
def _steady_machine():
    """What `study init` chooses must not depend on this processor, or on a network. Some tests undo this."""
    from study.planning.backbones import ReadyBackbone
    from tests.support.steady_probe import SteadyProbe

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("study.engine.forecast.Probe", SteadyProbe)
        patch.setattr("study.engine.forecast.MaskProbe", SteadyProbe)
        patch.setattr("study.engine.forecast.cores", lambda: 2)
        patch.setattr("study.starter.sizing.sized_backbone", lambda *_: ReadyBackbone((), ""))
        patch.setattr("study.starter.design._has_weights", lambda *_: False)
        patch.setattr("study.starter.design._pilot", lambda *_: None)
        yield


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
