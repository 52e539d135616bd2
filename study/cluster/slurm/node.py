"""The program that srun runs on each further node of a job: python -m study.cluster.slurm.node HEAD:PORT."""

import os
import signal
import sys
from contextlib import ExitStack, suppress

from study.cluster.private_ray import scratch_folder, starting_node
from study.cluster.slurm.allocation import own_address


def serve(head: str) -> None:
    """Until the driver closes its standard input, or dies. Ray's settings and its token are in the environment."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        os.chdir(scratch)
        with starting_node(scratch, stack, has_driver=False) as own:
            address = own_address(head.rpartition(":")[0].strip("[]"))
            # Ray's ports are 0 by default here, so that each takes a free one.
            Node(RayParams(gcs_address=head, node_ip_address=address, **own), shutdown_at_exit=False)
        try:
            sys.stdin.read()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # nothing is to cut the clean-up short


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(sys.argv[1])
