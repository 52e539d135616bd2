"""A cloud for Ray's autoscaler, whose machines are local processes. It gives none until its quota is raised."""

from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

QUOTA = Path.home() / "quota"


class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments):
        if not QUOTA.exists():
            raise NodeLaunchException("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded", None)
        super().create_node_with_resources_and_labels(*arguments)
