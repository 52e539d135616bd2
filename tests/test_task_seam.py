"""Only the task objects know a task by its name, or a prediction by its type."""

import ast
import re

import pytest

from search_spaces.tasks import TASKS
from tests.support.samples import CHECKOUT

TASK_CLASSES = {
    "Regression",
    "Box",
    "Classification",
    "Segmentation",
    "MaskPrediction",
    "GaussianPrediction",
    "ClassPrediction",
}


def branches_on_a_task(source):
    """The lines that compare with a task's name, match on one, or test for a task's class."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        called = getattr(node.func, "id", getattr(node.func, "attr", "")) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Compare | ast.pattern) or called in ("isinstance", "issubclass", "startswith"):
            words = {getattr(each, key, None) for each in ast.walk(node) for key in ("id", "attr", "value")}
            lines += [node.lineno] if words & {*TASKS, *TASK_CLASSES} else []
    return lines


@pytest.mark.parametrize(
    "line",
    [
        'a = task == "box"',
        'a = name in ("x", "regression")',
        "isinstance(p, ClassPrediction)",
        'match a:\n case "box": pass',
    ],
)
def test_the_check_finds_each_form(line):
    assert branches_on_a_task(line)


def test_no_python_outside_the_task_objects_branches_on_a_task():
    packages = (CHECKOUT / name for name in ("analysis", "search_spaces", "study", "trainables"))
    paths = [
        path
        for package in packages
        for path in package.rglob("*.py")
        if "tasks" not in path.relative_to(package).with_suffix("").parts
    ]
    assert len(paths) > 100
    assert {str(path): lines for path in paths if (lines := branches_on_a_task(path.read_text()))} == {}


def test_the_pages_scripts_know_no_task():
    scripts = list(CHECKOUT.glob("analysis/report/assets/*.js"))
    assert scripts
    pattern = re.compile(rf"data\.task\b|[\"'`]({'|'.join(TASKS)})[\"'`]")
    assert [path.name for path in scripts if pattern.search(path.read_text())] == []


def test_every_package_has_every_task():
    import analysis.tasks
    import study.data.tasks
    import trainables.tasks

    assert list(TASKS) == list(analysis.tasks.TASKS) == list(study.data.tasks.TASKS) == list(trainables.tasks.TASKS)
    for name, defaults in TASKS.items():
        task = analysis.tasks.TASKS[name]()
        assert set(defaults.objectives) <= set(task.metrics)
        assert defaults.objectives[0] == task.default_objective
