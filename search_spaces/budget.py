"""How a search spends epochs and trials. The training loop and the search must agree on these."""

import math

USUAL_EPOCHS = 15  # what `epochs: auto` is taken to cost, and its length under a schedule that needs one
LEAST_STEPS = 300  # before it may stop: a network that starts slowly must not be taken for one that has finished
AMPLE_EPOCHS = {True: 1900, False: 9500}  # over the root of the rows, by whether the weights are pretrained
MOST_AMPLE_EPOCHS = {True: 100, False: 400}
FIRST_ROUND = 3  # trials near the defaults, before variants learn from their siblings
REDUCTION = 3  # a third of the trials go on from each rung, for three times as long
STEPS_IN_EPOCH = REDUCTION**2  # the unit in which a trial's curve counts


def first_rung(rows: int) -> int:
    """The step at which trials are first compared: after some thousand rows, as scores say little before that."""
    steps = (1, REDUCTION, STEPS_IN_EPOCH)
    enough = {1: 27_000, REDUCTION: 9_000, STEPS_IN_EPOCH: 1_000}
    return next((step for step in steps if rows >= enough[step]), REDUCTION * STEPS_IN_EPOCH)


def ample_epochs(rows: int, pretrained: bool) -> int:
    """The length of `epochs: auto` under the schedule `decay`, which needs its end in advance.

    More rows need fewer epochs, and random weights more. An eighth of it gives most of the gain.
    """
    return min(math.ceil(AMPLE_EPOCHS[pretrained] / math.sqrt(rows)), MOST_AMPLE_EPOCHS[pretrained])


def usual_epochs(rows: int, batch_size: int) -> float:
    """What a fit under `epochs: auto` is taken to cost."""
    return max(USUAL_EPOCHS, 1.5 * LEAST_STEPS / math.ceil(rows / batch_size))


def whole_fits(trials: int, spared: int = 0) -> float:
    """What a search under successive halving is taken to cost. Early trials have few rivals, and often run on."""
    whole = min(trials, max(spared, 1))
    return whole + sum(0.1 + 0.7 / number for number in range(whole + 1, trials + 1))
