"""A plug-in for the scheduling benchmarks: every stage only waits, for WAIT_SECONDS."""

import json
import math
import os
import time

from trainables.messages import NETWORK, StageResult
from trainables.stages.worker import STAGES


def wait(context):
    began = time.time()
    time.sleep(float(os.environ["WAIT_SECONDS"]))
    (context.out / NETWORK).touch()
    value = abs(math.log10(context.params.network.settings["lr"]) + 3)
    (context.out / "times.json").write_text(json.dumps({"began": began, "ended": time.time(), "worker": os.getpid()}))
    return StageResult(value=value)


STAGES.update(fit=wait, predict=wait)
