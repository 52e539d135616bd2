"""A Ray cluster on loopback, steered through standard input: `add`, `add unusable`, or `kill NODE`.

It answers with a line each.
"""

import os
import sys
from pathlib import Path

# Ray's outbound defaults go off before it is imported. HOME is a private folder, given by the test.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
os.environ.update(RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/", RAY_worker_niceness="0", STUDY_PRETEND_GPUS="1")
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")

from ray.cluster_utils import Cluster  # noqa: E402

cluster, nodes = Cluster(), {}
try:
    cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=2**28)
    print(cluster.address, flush=True)
    for line in sys.stdin:
        if line.startswith("add"):
            os.environ["STUDY_PRETEND_GPUS"] = "" if "unusable" in line else "1"
            node = cluster.add_node(num_cpus=1, num_gpus=1, object_store_memory=2**28)
            nodes[name := node.node_id[:8]] = node
        else:
            cluster.remove_node(nodes[name := line.split()[1]], allow_graceful=False)
        print(name, flush=True)
finally:
    cluster.shutdown()
