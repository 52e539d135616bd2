"""What a spec may say, and what it means by silence, for each task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskDefaults:
    objectives: tuple[str, ...]  # the first is the default
    outputs: tuple[str, ...]
    hidden: tuple[int, ...]
    has_classes: bool = False  # so that some can be held out
    augmentation_may_spoil: bool = False  # its target could be an angle, a place, a size or a brightness


TASKS = {
    "regression": TaskDefaults(
        ("crps", "rmse", "mae", "nll", "qp20"), ("linear", "svgp", "ppgp"), (50,), augmentation_may_spoil=True
    ),
    "box": TaskDefaults(("crps", "rmse", "mae", "nll", "qp20", "iou"), ("linear", "svgp", "ppgp"), (50,)),
    "classification": TaskDefaults(
        ("aurc", "accuracy", "nll", "brier", "ece", "roc_auc", "balanced_accuracy"), ("linear",), (), has_classes=True
    ),
}
EVERY_TASK = tuple(TASKS)
