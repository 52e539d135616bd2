"""New labelled data to calibrate on, read exactly as the study's own was."""

from pathlib import Path

from search_spaces.common.errors import InputError
from search_spaces.loading import is_spec_file, read_data_block
from search_spaces.schema import Spec
from study.data.dataset import Dataset
from study.data.external import Seen, block_of_file, block_of_spec, load_external


def load_calibration_data(source: Path, spec: Spec, own: Dataset) -> tuple[Dataset, list[str]]:
    """The rows, and warnings for the model card.

    `source` is a spec, of which only `data` is read, or a table like the study's whose images are beside it.
    """
    given = read_data_block(source) if is_spec_file(source) else block_of_file(source, None)
    given.pop("window", None)  # the model's own, which `predict` will use
    given = given if own.groups is not None else {"group": None} | given
    block = block_of_spec(given, spec.data, str(source))
    new, findings = load_external(spec, block, own.frame, Seen.of(own), str(source), every_part=True)
    if own.groups is not None and new.groups is None:  # the guarantees count each patient once
        raise InputError(f"{source}: the study has groups, so these rows need a data.group too.")
    return new, [f"The new data: {note.text}." for note in findings.notes]
