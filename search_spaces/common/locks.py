"""Locks that hold on any shared disk. On NFS and Lustre, `flock` may be local to a node, or missing.

A lease is a file that its holder keeps touching. It passes on at once if that process is known to have died, and else
after a silence.
"""

from pathlib import Path

from filelock import SoftFileLease

LEASE_SECONDS, BEAT_SECONDS = 30.0, 1.0


def lease(path: Path | str) -> SoftFileLease:
    return SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=BEAT_SECONDS, thread_local=False)
