"""Runs a dispatcher's stages on Ray, and starts a private Ray again if its node dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from study.cluster.ray_session import cluster_address, passed_over, ray_is_running, ray_session, refuse_windows
from study.cluster.relay import Relay
from study.cluster.trackers import Tracking
from study.cluster.watchdog import HeadDied, RayFailed
from study.engine.dispatch import Backend, Dispatcher
from study.engine.manifest import package_versions
from study.engine.pause import Pause

RAY_ATTEMPTS = 3  # in a row, with no stage finished
UNTRACKED = Tracking()


@contextmanager
def _relaying(tracking: Tracking, schedule: Dispatcher) -> Iterator[Relay]:
    run = schedule.folder.path
    callbacks = tracking.callbacks(run, schedule.folder.manifest().spec.name)
    relay = Relay(callbacks, tracking.log_folder(run), schedule.listener.alert)
    relay.call("setup", stop=None, num_samples=-1, total_num_samples=None)
    try:
        yield relay
    finally:
        relay.close()


def on_ray(address: str | None, tracking: Tracking = UNTRACKED, pause: Pause | None = None) -> Backend:
    """On the cluster at that address, or on a Ray that the caller started, or else on a private one."""
    refuse_windows()
    address = cluster_address(address)

    def backend(schedule: Dispatcher, tick: Callable[[], None]) -> None:
        local, failures = address is None and not ray_is_running(), 0
        schedule.pause = pause or schedule.pause
        versions = package_versions(schedule.folder.manifest().variants)
        with (schedule.folder.path / "ray.log").open("w", errors="replace") as log:
            while True:
                finished = schedule.finished
                try:
                    with ray_session(address, log) as session:
                        from study.cluster import tuning

                        if local and not failures and schedule.resources.gpu != 0 and (problem := passed_over()):
                            schedule.listener.alert(f"A GPU of this machine is passed over: {problem}.")
                        with _relaying(tracking, schedule) as relay:
                            return tuning.run_trials(schedule, session, versions, local, tick, relay)
                except RayFailed as error:
                    failures = 1 if schedule.finished > finished else failures + 1
                    if not local or isinstance(error, HeadDied) or failures == RAY_ATTEMPTS:
                        raise
                    schedule.listener.alert(f"{error}; starting Ray again")
                    schedule.running.clear()  # each goes on from its last snapshot

    return backend
