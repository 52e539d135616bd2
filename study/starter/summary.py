"""What `study init` prints."""

from collections.abc import Iterator

from rich.console import Console

from analysis.formats import duration, listing
from search_spaces.common.errors import count, some
from study.starter.guess import Guess
from study.starter.sizing import forecast_of
from study.starter.studies import MOST_TRIALS, Study, geometry_of_scans, is_enlarged, size_of
from study.terminal.results import FULL_USE


def _in_words(guessed: Guess, study: Study) -> str:
    networks = listing([f"{own.backbone}{' fine-tuned' if own.pretrained else ''}" for own in study.networks])
    if guessed.grids:
        voxel = " x ".join(f"{side:g}" for side in geometry_of_scans(guessed, study).spacing[::-1])
        networks += f" in 3D, at about {voxel} mm"
    elif guessed.side:
        height, width = size_of(guessed, study)
        networks += f" at {width} x {height} px" + " (larger than the files)" * is_enlarged(guessed, study)
    return f"{networks}; {count(study.folds, 'fold')}, {count(study.trials, 'trial')} a variant"


def _time(guessed: Guess, study: Study, minutes: float, gpus: int | None) -> str:
    if gpus:
        return f"It takes up to {duration(60 * minutes)} on {count(gpus, 'GPU')}."
    seconds = forecast_of(guessed, study, minutes).seconds
    about = f"It takes about {duration(seconds)} here"
    if seconds > 1.1 * 60 * minutes:
        return f"{about}: even the smallest study takes longer than --minutes."
    if seconds < FULL_USE * 60 * minutes:
        if study.trials == MOST_TRIALS:
            return f"{about}: more time would gain nothing."
        return f"{about}: its fits gain nothing from more, and the next larger study needs more --minutes."
    return f"{about}. --minutes N makes it smaller or larger."


def _notes(guessed: Guess) -> Iterator[str]:
    yield from guessed.warnings
    unused = guessed.unused_inputs
    if unused:
        yield (
            f"The model could also be given {some(unused, 8)}. If such a column is known before the label, name it "
            "after --input, or in the spec's data.inputs."
        )
    if guessed.possible_scale:
        yield f"If the target is a length in the image, --scale '{guessed.possible_scale}' will lower its error."
    if "group" not in guessed.data:
        yield (
            "No column of patients was found. `study plan` says whether the headers or the paths show them. If not, "
            "and one patient has several images, set data.group."
        )


def show_start(guessed: Guess, study: Study, minutes: float, gpus: int | None, console: Console) -> None:
    for key, why in guessed.why.items():
        value = guessed.data[key]
        if isinstance(value, list | dict):
            value = ", ".join(map(str, value.values() if isinstance(value, dict) else value))
        console.print(f"{key}: {'yes' if value is True else value} ({why})")
    why = f" ({study.why})" if study.why else ""
    console.print(f"Study: {_in_words(guessed, study)}{why}. {_time(guessed, study, minutes, gpus)}")
    for note in _notes(guessed):
        console.print(f"Note: {note}", style="yellow")
