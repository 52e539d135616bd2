"""A plug-in for the scheduling benchmarks: every stage only waits, for WAIT_SECONDS."""

import math
import os
import time

from trainables import stages


def wait(context):
    began = time.time()
    time.sleep(float(os.environ["WAIT_SECONDS"]))
    (context.out / stages.NETWORK).touch()
    value = abs(math.log10(context.params["blueprint"]["settings"]["lr"]) + 3)
    return {"value": value, "noise": [], "began": began, "ended": time.time(), "worker": os.getpid()}


stages.STAGES.update(fit=wait, predict=wait)
