"""What a spec may say, and what it means by silence, for each task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskDefaults:
    objectives: tuple[str, ...]  # the first is the default
    outputs: tuple[str, ...]
    hidden: tuple[int, ...]
    has_classes: bool = False  # so that some can be held out
    has_box: bool = False
    has_masks: bool = False
    own_keys: tuple[str, ...] = ("case", "slices", "spacing")  # of `data`, which some tasks have no use for
    augmentation_may_spoil: bool = False  # its target could be an angle, a place, a size or a brightness
    confidences: tuple[str, ...] = ()  # the functions that protocol.confidence may name


TASKS = {
    "regression": TaskDefaults(
        ("crps", "rmse", "mae", "nll", "qp20"),
        ("linear", "svgp", "ppgp"),
        (50,),
        own_keys=("case", "slices", "spacing", "scale"),
        augmentation_may_spoil=True,
    ),
    "box": TaskDefaults(
        ("crps", "rmse", "mae", "nll", "qp20", "iou"), ("linear", "svgp", "ppgp"), (50,), has_box=True, own_keys=()
    ),
    "classification": TaskDefaults(
        ("aurc", "accuracy", "nll", "brier", "ece", "roc_auc", "balanced_accuracy"),
        ("linear",),
        (),
        has_classes=True,
        confidences=("sr", "std", "entropy", "distance"),
    ),
    "multilabel": TaskDefaults(
        ("nll", "roc_auc", "average_precision", "brier", "aurc"),
        ("linear",),
        (),
        own_keys=("case", "slices", "spacing", "separator", "absent"),
        confidences=("sr", "std"),
    ),
    "segmentation": TaskDefaults(
        ("dice", "aurc", "nll"),
        ("linear",),
        (),
        has_masks=True,
        own_keys=("masks", "measure", "spacing", "scale", "absent"),
        confidences=("soft_dice", "agreement"),
    ),
}
EVERY_TASK = tuple(TASKS)
WHOLE_IMAGE_TASKS = tuple(name for name, task in TASKS.items() if not task.has_masks)
