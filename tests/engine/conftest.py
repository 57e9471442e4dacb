import multiprocessing
import socket
import textwrap

import pytest

from mmrs.cli import main


@pytest.fixture(scope="session")
def train_words(fixtures, scenes):
    """The arguments that train the tiny model in a folder, in fp32 on any processor."""

    def words(folder, *extra):
        data = [] if "--data" in extra else ["--data", scenes]
        common = [*data, "--work-dir", folder, "--device", "cpu", "--no-amp"]
        return [str(word) for word in ("train", fixtures / "tiny.py", *common, *extra)]

    return words


@pytest.fixture(scope="session")
def finished(train_words, tmp_path_factory):
    """The folder of an unbroken run."""
    folder = tmp_path_factory.mktemp("finished")
    assert main(train_words(folder)) == 0
    return folder


@pytest.fixture(scope="session")
def spawn(tmp_path_factory):
    """Run a command on some ranks, each a real process, after the Python statements `first`.

    Returns their exit codes and all that they printed. A fork server pays for the imports once.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mmrs.engine", "sklearn.cluster", "torch._dynamo"])

    def run(words, ranks=1, first="", launcher="pytorch"):
        log = tmp_path_factory.mktemp("ranks") / "output"
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        names = {
            "pytorch": ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
            "slurm": ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"),
        }[launcher]
        words = [*map(str, words), *(["--launcher", launcher] if ranks > 1 else [])]
        processes = []
        for rank in range(ranks):
            env = dict(zip(names, map(str, (rank, rank, ranks)), strict=True))
            env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
            program = "\n".join(
                [
                    f"import os, signal, sys; os.environ.update({env!r})",
                    f"sys.stdout = sys.stderr = open({str(log)!r}, 'a', buffering=1)",
                    textwrap.dedent(first),
                    f"from mmrs.cli import main; sys.exit(main({words!r}))",
                ]
            )
            processes.append(context.Process(target=exec, args=(program, {})))
            processes[-1].start()
        for process in processes:
            process.join(300)
            process.kill()
        return [process.exitcode for process in processes], log.read_text()

    return run
