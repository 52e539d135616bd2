"""What Ray's autoscaler says of the nodes that have not come. Ray has two of them, which report differently."""

import json
from typing import Any

SETUP_FAILED = "a {} node failed while it was being set up"


def reasons() -> list[str]:
    import ray
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    found = _of_newer(ray.get_runtime_context().gcs_address) if is_autoscaler_v2() else _of_older()
    if crash := _internal_kv_get(ray._private.ray_constants.DEBUG_AUTOSCALING_ERROR):
        found.append(f"it has stopped ({crash.decode().strip().splitlines()[-1]})")
    return list(dict.fromkeys(" ".join(each.split())[:400] for each in found))


def _of_newer(address: str) -> list[str]:
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(address)
    failures = [
        f"a {each.ray_node_type_name} node could not be started: {each.details}" for each in status.failed_launches
    ]
    failures += [
        f"{SETUP_FAILED.format(each.ray_node_type_name)}: {each.failure_detail}" for each in status.failed_nodes
    ]
    starting: list[Any] = [*status.pending_launches, *status.pending_nodes]
    return failures[:2] + [f"a {each.ray_node_type_name} node is starting" for each in starting]


def _of_older() -> list[str]:
    import ray
    from ray.experimental.internal_kv import _internal_kv_get

    status = json.loads(_internal_kv_get(ray._private.ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    report = status.get("autoscaler_report") or {}
    kinds = report.get("node_availability_summary", {}).get("node_availabilities", {})
    failures = [
        f"a {kind} node could not be started: {why['category']}: {why['description']}"
        for kind, record in kinds.items()
        if (why := record.get("unavailable_node_information"))
    ]
    failures += [SETUP_FAILED.format(kind) for _, kind in report.get("failed_nodes", ())]
    starting = [*report.get("pending_launches", ()), *(kind for _, kind, _ in report.get("pending_nodes", ()))]
    return failures[:2] + [f"a {kind} node is starting" for kind in starting]
