"""All that a study's data does differently for each task."""

from study.data.tasks.base import Task
from study.data.tasks.box import Box
from study.data.tasks.classification import Classification
from study.data.tasks.multilabel import Multilabel
from study.data.tasks.regression import Regression
from study.data.tasks.segmentation import Segmentation

TASKS: dict[str, Task] = {
    "regression": Regression(),
    "box": Box(),
    "classification": Classification(),
    "multilabel": Multilabel(),
    "segmentation": Segmentation(),
}
