"""The driver's processor time for each trial, over trials 250 to 500 and over trials 4,750 to 5,000 of one variant."""

import time
from unittest import mock

from benchmarks.waiting_study import run_waiting
from study.engine.search import Search

if __name__ == "__main__":
    clock, tell = [], Search.tell

    def timed_tell(*arguments, **options):
        clock.append(time.process_time())
        return tell(*arguments, **options)

    with mock.patch.object(Search, "tell", timed_tell):
        run_waiting(4, 5000, 0)
    early, late = ((clock[end - 1] - clock[end - 251]) / 250 for end in (500, 5000))
    print(f"{1000 * early:.0f} ms a trial at 500, and {1000 * late:.0f} ms at 5,000")
    print(f"ratio: {late / early:.2f}")
