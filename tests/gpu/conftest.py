import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

STANDIN = str(Path(__file__).with_name("standin"))


@pytest.fixture(scope="session")
def standin():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STANDIN)
        module = importlib.import_module("standin_gpu")
        if reason := module.why_unfit():
            pytest.skip(reason)
        yield module


@pytest.fixture(scope="session")
def standin_process(standin):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), standin.install) as pool:
        yield pool


@pytest.fixture(scope="session")
def on_standin(standin_process):
    """Runs mmrs commands in one process that has the stand-in, and returns what was observed."""
    run_command = importlib.import_module("observed").run_command

    def run(*words, status=0, **card):
        words = [str(word) for word in words]
        seen = standin_process.submit(run_command, words, **card).result(600)
        assert seen.status == status, seen.printed
        return seen

    return run


@pytest.fixture(scope="session")
def standin_environment(standin):
    """For a script, all of whose processes then have the stand-in."""
    paths = [STANDIN, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
