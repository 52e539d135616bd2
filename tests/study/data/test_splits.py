import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.loading import load_spec
from search_spaces.schema import Protocol
from study.data.prepared import prepare
from study.data.splits import make_split
from tests.support.samples import small_spec, write_data


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 8))
def test_parts_never_share_a_row_or_a_group(seed, folds, group_size):
    rng = np.random.default_rng(seed)
    groups = rng.integers(200 // group_size, size=200).astype(str).astype(object)
    split = make_split(np.arange(200), groups, rng.integers(4, size=200), None, Protocol(folds=folds, seed=seed))
    for training, validation in split.folds:
        parts = (training, validation, split.test)
        assert sorted(np.concatenate(parts)) == list(range(200))
        assert all(map(len, parts))
        assert sum(len(set(groups[rows])) for rows in parts) == len(set(groups))
    if folds > 1:  # each row outside the test set is validated once
        assert sorted(np.concatenate([split.test, *(validation for _, validation in split.folds)])) == list(range(200))


@given(st.integers(0, 999))
def test_each_part_has_its_share_of_each_stratum(seed):
    strata = np.random.default_rng(seed).choice(3, 1000, p=[0.9, 0.07, 0.03])
    split = make_split(np.arange(1000), None, strata, None, Protocol(folds=1, seed=seed))
    for rows, share in zip((*split.folds[0], split.test), (0.8, 0.1, 0.1), strict=True):
        assert np.abs(np.bincount(strata[rows]) - share * np.bincount(strata)).max() <= 2


def test_the_test_set_depends_on_the_seed_and_not_on_the_folds():
    def held_out(**protocol):
        return list(make_split(np.arange(99), None, np.zeros(99, int), None, Protocol(**protocol)).test)

    assert held_out(folds=1) == held_out(folds=5) != held_out(seed=1)


def test_large_groups_are_as_likely_to_be_held_out_as_small_ones():
    sizes = np.random.default_rng(0).geometric(0.25, 20_000)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    split = make_split(np.arange(len(groups)), groups.astype(object), 0 * groups, None, Protocol(folds=1))
    for rows in (split.test, *split.folds[0]):
        assert abs(sizes[np.unique(groups[rows])].mean() - sizes.mean()) < 0.25
    assert abs(len(split.test) / len(groups) - 0.1) < 0.002


@pytest.mark.parametrize(("given", "used"), [(4, 90), (30, 30)])
def test_a_handful_of_validation_rows_does_not_choose_everything(tmp_path, given, used):
    data = write_data(tmp_path, rows=500)
    table = pd.read_csv(data["labels"], dtype={"id": str})[["id", "age"]]
    table.assign(part=["test"] * 50 + ["val"] * given + ["train"] * (450 - given)).to_csv(data["labels"], index=False)
    split = prepare(load_spec(small_spec(data | {"split": "part"}))).split
    assert sorted(split.test) == list(range(50))
    assert len(split.folds[0][1]) == used
