"""Ray's own autoscaler on loopback, and a study on it. It writes what it saw to seen.json.

`AutoscalingCluster` calls `ray stop`, which ends processes by name. So this must run in a PID namespace of its own.
"""

import json
import os
import sys
from pathlib import Path

import psutil

from study.cluster import ray_session

assert os.getpid() < 10, "this is not a private PID namespace"
os.environ.update(ray_session.NO_REPORTS | ray_session.PRIVATE_ENVIRONMENT, STUDY_PRETEND_GPUS="1")

import ray  # noqa: E402
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID  # noqa: E402
from ray.cluster_utils import AutoscalingCluster  # noqa: E402
from ray.core.generated.autoscaler_pb2 import DrainNodeReason  # noqa: E402

from tests.study.cluster.cloud import QUOTA  # noqa: E402
from tests.support.processes import Driver, wait_for  # noqa: E402

MEMORY = {"object_store_memory": 2**27}


class Cluster(AutoscalingCluster):
    def _generate_config(self, head_resources, worker_node_types, autoscaler_v2):
        """Ray's wheel lacks the file that its own begins from."""
        provider = {"type": "external", "module": "tests.study.cluster.cloud.Provider", "use_node_id_as_ip": True}
        provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        provider |= {"launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID} if autoscaler_v2 else {}
        head = {"ray.head.default": {"resources": dict(head_resources), "node_config": {}, "max_workers": 0}}
        commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        return {f"{name}_commands": [] for name in commands} | {
            "cluster_name": "pretend",
            "max_workers": 2,
            "upscaling_speed": 2.0,
            "idle_timeout_minutes": 0.3,
            "provider": provider,
            "available_node_types": head | worker_node_types,
            "head_node_type": "ray.head.default",
            "auth": {},
            "docker": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "file_mounts_sync_continuously": False,
            "rsync_exclude": [],
            "rsync_filter": [],
        }


def workers():
    return [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]


def main(spec, run, newer):
    def progress():
        return json.loads(path.read_text()) if (path := run / "progress.json").exists() else {}

    def shares():
        return {stage["label"]: stage["share"] for stage in progress().get("running", ())}

    kind = {"resources": {"CPU": 1, "GPU": 1} | MEMORY, "node_config": {}, "min_workers": 0, "max_workers": 2}
    cluster, seen = Cluster({"CPU": 0} | MEMORY, {"gpu": kind}, autoscaler_v2=newer), {}
    # `ray up` leaves this file on the head. It also keeps Ray from asking cloud metadata addresses.
    (Path.home() / "ray_bootstrap_config.yaml").write_text(json.dumps(cluster._config))
    cluster.start(override_env={"RAY_enable_autoscaler_v2": str(int(newer))})
    ray.init("127.0.0.1:6379", log_to_driver=False)
    seen["workers at first"] = len(workers())
    with Driver(spec, "--out", run, "--address", "127.0.0.1:6379") as driver:
        driver.until(lambda: "spot" in progress().get("waiting_for", ""))
        QUOTA.touch()
        driver.until(lambda: len(shares()) >= 2 and sorted(shares().values())[-2] > 0.2)
        seen["workers at most"] = len(workers())
        preempted = workers()[0]
        reason = DrainNodeReason.Value("DRAIN_NODE_REASON_PREEMPTION")
        ray._private.worker.global_worker.gcs_client.drain_node(preempted, reason, "spot", 1)
        raylet = next(
            each for each in psutil.process_iter(["cmdline"]) if f"--node_id={preempted}" in each.info["cmdline"]
        )
        raylet.kill()
        seen["code"], seen["out"], seen["errors"] = driver.finish()
    seen["death"] = next(node["DeathReason"] for node in ray.nodes() if node["NodeID"] == preempted)
    wait_for(lambda: not workers())
    seen["workers at last"] = len(workers())
    (run.parent / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "newer")
