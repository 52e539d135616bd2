import re

from tests.support.samples import CHECKOUT

OF_AN_EARLIER_FORMAT = re.compile(
    r"blueprint|min_sureness|familiarity/|\bracing\b|neutral=|outliers\.parquet|format [0-3]\b|\.format <", re.I
)


def test_only_the_migrations_know_an_earlier_format():
    packages = (CHECKOUT / name for name in ("analysis", "search_spaces", "study", "trainables"))
    paths = [path for package in packages for path in package.rglob("*.py")]
    knowing = {path.parent.name for path in paths if OF_AN_EARLIER_FORMAT.search(path.read_text())}
    assert knowing == {"migrations"}
