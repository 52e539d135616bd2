"""From what the data is to the study that `study init` writes: a size by the clock, and then a pilot."""

from dataclasses import replace

import torch

from analysis.formats import duration, listing
from search_spaces.common.errors import InputError, cause_of
from search_spaces.grid import Variant
from study.engine.listener import Listener
from study.planning.backbones import prepare_backbones
from study.starter import sizing, studies
from study.starter.guess import Guess
from study.starter.pilot import Pilot, run_pilot
from study.starter.studies import Study
from trainables.devices import find_cards
from trainables.errors import TrainingError

PILOT_SHARE = 0.02  # of the study's time, for each network
PILOT_SECONDS = 3, 45  # at least and at most


def design(guessed: Guess, minutes: float, gpus: int | None, listener: Listener) -> Study:
    """It may settle `inputs` too."""
    if guessed.features:
        return studies.study_of_vectors()
    machine = sizing.time_machine(guessed, gpus)
    study = sizing.choose(guessed, minutes, machine)
    has_weights = _has_weights(guessed, study, listener)
    if not has_weights and studies.LARGE_PRETRAINED in study.networks:
        study = sizing.choose(guessed, minutes, machine, has_large_weights=False)
        has_weights = _has_weights(guessed, study, listener)
    if not has_weights:
        study = sizing.choose(guessed, minutes, machine, has_weights=False)
    is_too_large_for_here = gpus and not find_cards().usable
    pilot = None if is_too_large_for_here else _pilot(guessed, study, minutes, listener)
    if pilot is None:
        return study
    inputs = [name for name in pilot.telling_inputs() if name in guessed.likely_inputs]
    if inputs:
        guessed.settle("inputs", inputs, "in a short fit, it explained some of the errors; new cases will need it too")
    changed = _without_laggard(study, pilot)
    if changed is study or not _has_weights(guessed, changed, listener, study):
        return study
    return sizing.with_fewer_fits(guessed, changed, minutes, machine)


def _has_weights(guessed: Guess, study: Study, listener: Listener, fetched: Study | None = None) -> bool:
    """Fetches them, so that a study is not written that could not start."""
    spec, geometry = sizing.spec_of(guessed, study, sizing.UNLIMITED_MINUTES), sizing.geometry_of(guessed, study)
    for network in study.networks:
        if network.pretrained and network not in (fetched.networks if fetched else ()):
            listener.alert(
                f"Fetching {network.backbone} ({network.megabytes} MB) from huggingface.co/timm, unless it is cached."
            )
            try:
                prepare_backbones(spec, [Variant(network.backbone, "finetune")], geometry, "spec")
            except InputError as error:
                guessed.warnings.append(f"The study goes without {network.backbone}. {str(error).partition(': ')[2]}")
                return False
    return True


def _pilot(guessed: Guess, study: Study, minutes: float, listener: Listener) -> Pilot | None:
    """None if it would settle nothing, or could not keep away from the test rows, or if the data has a fault."""
    if studies.is_crossed(guessed, study) or not (
        any(own.pretrained for own in study.networks) or guessed.likely_inputs
    ):
        return None
    least, most = PILOT_SECONDS
    seconds = min(max(PILOT_SHARE * 60 * minutes, least), most)
    names = listing([network.backbone for network in study.networks])
    listener.alert(f"Reading the images, and trying {names} on training rows for {duration(seconds)} each.")
    with_inputs = {"inputs": guessed.likely_inputs} if guessed.likely_inputs else {}
    try:
        spec = sizing.spec_of(replace(guessed, data=guessed.data | with_inputs), study, minutes)
        return run_pilot(spec, seconds, listener.decoding)
    except InputError:
        guessed.warnings.append("No network was tried, as the data has a fault. `study plan` names it.")
    except (TrainingError, torch.OutOfMemoryError) as error:
        guessed.warnings.append(f"A short fit failed ({cause_of(error)}), so it chose nothing.")
    return None


def _without_laggard(study: Study, pilot: Pilot) -> Study:
    """Random weights that are far behind would add nothing to the blend, so a pretrained network gets their time.

    Pretrained weights stay however far behind they are: a pilot gives them few steps, and they catch up.
    """
    lag = max(pilot.lag(network.backbone) for network in study.networks if not network.pretrained)
    if not lag:
        return study
    why = f"in a short fit, random weights had {lag:.1f} times the squared error"
    return replace(study, networks=(studies.PRETRAINED, studies.LARGE_PRETRAINED), why=why)
