"""All that the analysis does differently for each task."""

from analysis.tasks.base import Task
from analysis.tasks.box import Box
from analysis.tasks.classification import Classification
from analysis.tasks.multilabel import Multilabel
from analysis.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "regression": Regression,
    "box": Box,
    "classification": Classification,
    "multilabel": Multilabel,
}
