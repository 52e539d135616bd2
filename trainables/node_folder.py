"""Where a node keeps its copies of one study's files, images included, and how they are removed again.

As a program, it removes a folder once no worker has used it for a while. That also serves a study whose driver died.
"""

import functools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

OWN_SCRATCH = "STUDY_NODE_SCRATCH"  # set on the nodes that a study starts itself, and whose scratch folder it removes
UNUSED_SECONDS = 20


def copies_folder() -> Path:
    """In a Ray worker."""
    import ray

    context = ray.get_runtime_context()
    base = os.environ.get(OWN_SCRATCH) or context.worker.node.get_session_dir_path()
    return Path(base, "study", f"{context.get_node_id()[:16]}-{context.get_job_id()}")


def remove_copies() -> None:
    shutil.rmtree(copies_folder(), ignore_errors=True)


@functools.cache
def keep_while_alive(folder: Path) -> None:
    """This process holds a shared lock until it ends. Ray would end a child with it, so the watcher is no child."""
    import fcntl

    if not os.environ.get(OWN_SCRATCH):
        fcntl.flock(os.open(f"{folder}.lock", os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_SH)
        command = [sys.executable, "-I", "-S", __file__, str(folder)]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, start_new_session=True, check=True, **quiet)  # type: ignore[call-overload]


def _remove_when_unused(folder: str) -> None:
    import fcntl

    with open(f"{folder}.lock") as lock:
        while True:
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_UN)
            time.sleep(UNUSED_SECONDS)  # a study's next worker may be starting
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__" and not os.fork():
    _remove_when_unused(sys.argv[1])
