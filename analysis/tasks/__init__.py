"""All that the analysis does differently for each task."""

from analysis.tasks.base import Task
from analysis.tasks.box import Box
from analysis.tasks.classification.scoring import Classification
from analysis.tasks.multilabel.scoring import Multilabel
from analysis.tasks.regression.scoring import Regression
from analysis.tasks.segmentation.scoring import Segmentation

TASKS: dict[str, type[Task]] = {
    "regression": Regression,
    "box": Box,
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
}
