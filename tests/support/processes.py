"""Starts the real command, watches its run folder, and checks what it leaves behind."""

import json
import os
import re
import subprocess
import sys
import time
import uuid

import psutil

from tests.support.samples import CHECKOUT, STUDY

STRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-e", "signal=none", "-o", "calls"]
# The command, with its stages in its own process.
WITHOUT_RAY = [
    sys.executable,
    "-c",
    f"""import sys; sys.path.append({str(CHECKOUT)!r})
from study import cli
from study.cluster import backend
from tests.support.inline import inline_backend
backend.on_ray = lambda *_: inline_backend([])
cli.main()""",
]


def outside_addresses(folder):
    """What a command that ran there under STRACE reached besides loopback."""
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (folder / "calls").read_text()))
    assert "127.0.0.1" in addresses
    return {each for each in addresses if not re.fullmatch(r"(::ffff:)?127\.[0-9.]+|::1", each)}


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def trial_files(run, *states):
    """Each trial's file and its content."""
    found = {str(path.relative_to(run)): path.read_text() for path in run.glob("trials/*/[0-9]*.json")}
    return {name: text for name, text in found.items() if not states or json.loads(text)["state"] in states}


def finished_trials(run):
    return trial_files(run, "complete", "pruned", "failed")


class Driver:
    """`study run`, with a mark in its environment by which its descendants are known."""

    def __init__(self, *arguments, cwd=None, under=(), environment=None, program=(STUDY,)):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [*under, *program, "run", *map(str, arguments)],
            cwd=cwd,
            # Ray's process titles would overwrite the mark.
            env=os.environ | {"TEST_MARK": self.mark, "SPT_NOENV": "1"} | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def until(self, condition):
        wait_for(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.communicate()

    def survivors(self):
        every = psutil.process_iter(["environ", "status"])
        return [
            p for p in every if (p.info["environ"] or {}).get("TEST_MARK") == self.mark and p.info["status"] != "zombie"
        ]

    def finish(self):
        """The exit code, output and error output, once no process of this driver's is left."""
        out, errors = self.process.communicate(timeout=900)
        wait_for(lambda: not self.survivors(), 90)
        return self.process.returncode, out, errors

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.survivors():
            process.kill()
        self.process.wait()
