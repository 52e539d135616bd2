"""All that training and prediction do differently for each task."""

from trainables.tasks.base import Task
from trainables.tasks.box import Box
from trainables.tasks.classification import Classification
from trainables.tasks.multilabel import Multilabel
from trainables.tasks.regression import Regression
from trainables.tasks.segmentation import Segmentation

TASKS: dict[str, type[Task]] = {task.name: task for task in (Regression, Box, Classification, Multilabel, Segmentation)}
