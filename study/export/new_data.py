"""New labelled data to calibrate on, read exactly as the study's own was."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from search_spaces.errors import count, raise_all, some
from search_spaces.loading import load_spec
from search_spaces.schema import Data
from study.data import cells, dataset
from study.data.dataset import Dataset
from study.data.findings import Findings
from study.store import Json


def load_calibration_data(source: Path, manifest: Json, own: Dataset) -> Dataset:
    """`source` is a spec, of which only `data` is read, or a table like the study's whose images are beside it."""
    recorded = manifest["spec"]["data"]
    if source.suffix.lower() in (".yaml", ".yml"):
        block = load_spec(source).data
    else:
        own_only: Json = {
            "reader": None,
            "arrays": None,
            "where": {},
            "limit": None,
            "split": None,
            "sheet": None,
            "subgroups": [],
        }
        block = Data.model_validate(recorded | own_only | {"labels": [source], "images": [source.absolute().parent]})
    findings = Findings(block.drop)
    if block.task != recorded["task"]:
        raise_all(source, [f"its task is {block.task}, and the study's is {recorded['task']}."])
    new = dataset.load(block, manifest["spec"]["protocol"]["seed"], findings, like=own)
    # A row that the study trained or validated on would make the guarantee void without any sign.
    if len(seen := new.ids[np.isin(new.digests, own.digests)]):
        findings.problems.append(
            f"{count(len(seen), 'image')} that the study has seen: {some(list(seen))}. Use new ones."
        )
    if new.groups is not None and own.groups is not None and (shared := sorted(set(new.groups) & set(own.groups))):
        findings.problems.append(
            f"{count(len(shared), 'group')} that the study has seen: {some(shared)}. Use new ones."
        )
    if own.groups is not None and new.groups is None:
        findings.problems.append("the study has groups, so these rows need a data.group too.")
    if block.task == "classification":
        index = {cells.name_key(name, block.match_case): number for number, name in enumerate(own.names)}
        numbers = np.array([index.get(cells.name_key(name, block.match_case), -1) for name in new.names])
        if unknown := [name for name, number in zip(new.names, numbers, strict=True) if number < 0]:
            findings.problems.append(f"the model does not know the class {some(unknown)}.")
        new = replace(new, targets=numbers[new.targets])
    elif len(new.names) != len(own.names) or (list(new.names) != list(own.names) and set(new.names) == set(own.names)):
        findings.problems.append(f"its targets must be the study's, in their order: {some(own.names, 10)}.")
    raise_all(source, findings.problems)
    return new
