"""How busy 32 slots stay with trials that wait 10 s: from when all 32 are first in use until the last trial starts."""

from benchmarks.waiting_study import run_waiting

SLOTS = 32

if __name__ == "__main__":
    records = sorted(run_waiting(SLOTS, 12 * SLOTS, 10), key=lambda record: record["began"])
    first_use = sorted({record["worker"]: record["began"] for record in reversed(records)}.values())
    start, end = first_use[SLOTS - 1], records[-1]["began"]
    busy = sum(max(min(each["ended"], end) - max(each["began"], start), 0) for each in records)
    print(f"{len(records)} trials on {len(first_use)} workers; measured over {end - start:.0f} s")
    print(f"ratio: {busy / (SLOTS * (end - start)):.3f}")
