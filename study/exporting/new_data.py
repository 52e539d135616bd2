"""New labelled data to calibrate on, read exactly as the study's own was."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from search_spaces.errors import InputError, count, raise_all, some
from search_spaces.loading import load_spec
from search_spaces.schema import Data, Spec
from study.data import dataset
from study.data.dataset import Dataset
from study.data.findings import Findings
from study.data.tasks import TASKS

_OWN_ONLY = {
    "reader",
    "arrays",
    "where",
    "limit",
    "split",
    "sheet",
    "subgroups",
    "ood",
}  # keys that new data does not share


def load_calibration_data(source: Path, spec: Spec, own: Dataset) -> Dataset:
    """`source` is a spec, of which only `data` is read, or a table like the study's whose images are beside it."""
    if source.suffix.lower() in (".yaml", ".yml"):
        block = load_spec(source).data
    else:
        block = Data.model_validate(
            spec.data.model_dump(exclude=_OWN_ONLY) | {"labels": [source], "images": [source.absolute().parent]}
        )
    findings, task = Findings(block.drop), TASKS[spec.data.task]
    if TASKS[block.task] is not task:
        raise InputError(f"{source}: its task is {block.task}, and the study's is {spec.data.task}.")
    new = dataset.load(block, spec.protocol.seed, findings, like=own)
    # A row that the study trained or validated on would make the guarantee void without any sign.
    seen = {"image": list(new.ids[np.isin(new.digests, own.digests)])}
    if own.groups is not None and new.groups is None:
        findings.problems.append("the study has groups, so these rows need a data.group too.")
    elif own.groups is not None:
        seen["group"] = sorted(set(new.units) & set(own.groups))
    findings.problems += [
        f"{count(len(names), kind)} that the study has seen: {some(names)}. Use new ones."
        for kind, names in seen.items()
        if names
    ]
    with findings.gathering():
        new = replace(new, targets=task.matched(new.named_targets, own.names, block.match_case))
    raise_all(source, findings.problems)
    return new
