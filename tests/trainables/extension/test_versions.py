"""Which edits of a plug-in file change one method's version."""

import pytest

from trainables.extension.versions import method_version

SOURCE = """
import math
import study

WIDTH, DEPTH = 3, 2
TABLE = {}
OTHER = 5


def helper(x):
    return math.sqrt(x) * WIDTH + TABLE.get("a", 0)


class Base(study.Output):
    rate = 1


@study.register("output", "mine")
class Mine(Base):
    def forward(self, x):
        return helper(x)


@study.register("output", "theirs")
class Theirs(study.Output):
    size = OTHER


def make():
    return OTHER


study.register("backbone", "net")(make)
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("return helper(x)", "return helper(x)  # a comment\n\n", set()),
        ("class Mine(Base):", 'class Mine(Base):\n    """A docstring."""', set()),
        ("\nimport math", '"""About the file."""\nimport os, math', set()),
        ("OTHER = 5", "OTHER = 5\nUNUSED = 1\nif __name__ == '__main__':\n    print(1)", set()),
        ("\n", "\r\n", set()),
        ("return helper(x)", "return -helper(x)", {"mine"}),
        ("math.sqrt", "math.exp", {"mine"}),
        ("3, 2", "4, 2", {"mine"}),
        ("rate = 1", "rate = 2", {"mine"}),
        ("import math", "import cmath as math", {"mine"}),
        ("size = OTHER", "size = OTHER + 1", {"theirs"}),
        ("OTHER = 5", "OTHER = 6", {"theirs", "net"}),
        ("OTHER = 5", "OTHER = 5\nTABLE['a'] = 1", {"mine", "theirs", "net"}),
        ("OTHER = 5", "OTHER = 5\nTABLE.update(a=1)", {"mine", "theirs", "net"}),
    ],
)
def test_an_edit_changes_the_methods_that_it_can_reach(old, new, changed):
    edited = SOURCE.replace(old, new)
    assert edited != SOURCE
    names = ("mine", "theirs", "net")
    assert {name for name in names if method_version(edited, name) != method_version(SOURCE, name)} == changed


@pytest.mark.parametrize(
    "source",
    [
        "K = 1\nfor n in (1, 2):\n    study.register('output', f'm{n}')(make(K))",
        "K = 1\n@study.register('output', 'm1')\nclass M:\n    k = globals()['K']",
        "from study import register as add\nK = 1\n@add('output', 'm1')\nclass M:\n    k = K",
    ],
)
def test_where_the_code_cannot_be_followed_the_whole_file_counts(source):
    assert method_version(source, "m1") != method_version(source.replace("K = 1", "K = 2"), "m1")
