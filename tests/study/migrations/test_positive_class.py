import pytest

from study.migrations.positive_class import earlier_positive


@pytest.mark.parametrize(
    ("codes", "classes", "positive"),
    [
        (["ruptured", "unruptured"], {}, "ruptured"),
        (["healthy", "unhealthy"], {}, "healthy"),
        (["M", "N"], {}, "N"),
        (["0", "1"], {"0": "melanoma", "1": "nevus"}, "melanoma"),
    ],
)
def test_a_stored_run_keeps_the_positive_class_of_its_release(codes, classes, positive):
    assert earlier_positive(codes, classes) == positive
