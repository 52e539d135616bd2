"""What Ray's autoscaler says of the nodes that have not come. Ray has two of them, which report differently."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

LAUNCH_FAILED = "a {} node could not be started: {}"
SETUP_FAILED = "a {} node failed while it was being set up"
LOG_BYTES = 2**18  # of the end of the autoscaler's log


def reasons() -> list[str]:
    import ray
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    problems = _of_newer(ray.get_runtime_context().gcs_address) if is_autoscaler_v2() else _of_older()
    crash = _internal_kv_get(ray._private.ray_constants.DEBUG_AUTOSCALING_ERROR)
    if crash:
        problems.append(f"it has stopped ({crash.decode().strip().splitlines()[-1]})")
    return list(dict.fromkeys(" ".join(problem.split())[:400] for problem in problems))


def _of_newer(address: str) -> list[str]:
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(address)
    kinds = dict.fromkeys(launch.ray_node_type_name for launch in status.failed_launches)
    failures = [LAUNCH_FAILED.format(kind, _logged_reason(kind)) for kind in kinds]
    failures += [
        f"{SETUP_FAILED.format(failed.ray_node_type_name)}: {failed.failure_detail}" for failed in status.failed_nodes
    ]
    starting: list[Any] = [*status.pending_launches, *status.pending_nodes]
    return failures[:2] or [f"a {node.ray_node_type_name} node is starting" for node in starting]


def _logged_reason(kind: str) -> str:
    """The newer autoscaler's status leaves the cloud's words out. Its log has them, and lies on the head."""
    import ray

    path = Path(ray.get_runtime_context().worker.node.get_logs_dir_path(), "monitor.log")
    with suppress(OSError, IndexError), path.open("rb") as log:
        log.seek(max(path.stat().st_size - LOG_BYTES, 0))
        pattern = rf"Failed to launch \d+ nodes of type {re.escape(kind)}: (.+)"
        return str(re.findall(pattern, log.read().decode(errors="replace"))[-1])
    return "see monitor.log on the head"


def _of_older() -> list[str]:
    import ray
    from ray.experimental.internal_kv import _internal_kv_get

    status = json.loads(_internal_kv_get(ray._private.ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    report = status.get("autoscaler_report") or {}
    kinds = report.get("node_availability_summary", {}).get("node_availabilities", {})
    failures = [
        LAUNCH_FAILED.format(kind, f"{why['category']}: {why['description']}")
        for kind, record in kinds.items()
        if (why := record.get("unavailable_node_information"))
    ]
    failures += [SETUP_FAILED.format(kind) for _, kind in report.get("failed_nodes", ())]
    starting = [*report.get("pending_launches", ()), *(kind for _, kind, _ in report.get("pending_nodes", ()))]
    return failures[:2] or [f"a {kind} node is starting" for kind in starting]
