"""The peak memory of a command, on Linux."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def peak_memory(folder: Path, *arguments: str) -> str:
    """Of a command, and of the largest of the processes that it starts."""
    began, peaks = time.monotonic(), dict[int, int]()
    command = subprocess.Popen(
        [sys.executable, "-m", "study", *arguments],
        cwd=folder,
        stdout=sys.stderr,
        env=os.environ | {"STUDY_CACHE": str(folder / "cache")},
    )
    while command.poll() is None:
        with suppress(psutil.Error, OSError, StopIteration):
            for process in (own := psutil.Process(command.pid), *own.children(recursive=True)):
                status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                peaks[process.pid] = 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])
        time.sleep(0.2)
    if command.returncode:
        raise SystemExit(f"study {arguments[0]} failed")
    own_peak = peaks.pop(command.pid)
    trial = f", its largest trial {max(peaks.values()) / 1e9:.2f} GB" if arguments[0] == "run" else ""
    return f"study {arguments[0]}: {own_peak / 1e9:.2f} GB{trial}, {time.monotonic() - began:.0f} s"
