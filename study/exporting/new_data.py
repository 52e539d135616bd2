"""New labelled data to calibrate on, read exactly as the study's own was."""

from pathlib import Path

from search_spaces.common.errors import InputError
from search_spaces.common.patients import INDEPENDENT
from search_spaces.loading import is_spec_file, read_data_block
from search_spaces.schema import Spec
from study.data.dataset import Dataset
from study.data.external_blocks import block_of_file, block_of_spec
from study.data.held_out import load_external
from study.data.seen import Seen


def load_calibration_data(source: Path, spec: Spec, own: Dataset) -> tuple[Dataset, list[str]]:
    """The rows, and warnings for the model card.

    `source` is a spec, of which only `data` is read, or a table like the study's whose images are beside it.
    """
    given = read_data_block(source) if is_spec_file(source) else block_of_file(source, None)
    given.pop("window", None)  # the model's own applies, as it will in `predict`
    block = block_of_spec(given, spec.data, str(source))
    new = load_external(spec, block, own.intake, Seen.of(own), str(source), every_part=True)
    names_none = new.data.groups is None and not new.data.patients.are_named and block.group != INDEPENDENT
    if spec.data.group not in (None, INDEPENDENT) and names_none:  # the guarantees count each patient once
        raise InputError(f"{source}: the study has groups, so these rows need a data.group too.")
    return new.data, [f"The new data: {note.text}." for note in new.notes]
