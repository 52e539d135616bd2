"""One test set and K folds, stratified, with every group on one side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common.errors import InputError, count, some
from search_spaces.schema import Protocol
from study.data.tables.table import Texts

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """Row numbers. `folds` holds each fold's training and validation rows."""

    test: Rows
    folds: Sequence[tuple[Rows, Rows]]
    repeats: bool = False  # the data fixes the validation rows, so the folds differ only in their seeds
    own_tests: Sequence[Rows] = ()  # each fold's, if every row is tested once. `test` is then all of them in turn.

    def test_of(self, fold: int) -> Rows:
        return self.own_tests[fold] if self.own_tests else self.test

    def only(self, kept: NDArray[np.bool_]) -> "Split":
        folds = [(training[kept[training]], validation[kept[validation]]) for training, validation in self.folds]
        return Split(self.test[kept[self.test]], folds, self.repeats, [rows[kept[rows]] for rows in self.own_tests])


def with_less_training(split: Split, share: float, groups: Texts, strata: Rows, seed: int) -> Split:
    """With that share of each fold's training groups, and of each stratum. A smaller share's lie within a larger's."""
    folds = []
    for fold, (training, validation) in enumerate(split.folds):
        group = np.unique(groups[training], return_inverse=True)[1]
        stratum = _rarest_stratum(group, strata[training])
        shuffled = np.random.default_rng([seed, 8, fold]).permutation(len(stratum))
        by_stratum = pd.Series(shuffled).groupby(stratum)
        turn = (by_stratum.rank() - 1) / by_stratum.transform("size")  # each stratum's first comes before any second
        kept = np.lexsort((shuffled, turn))[: max(round(share * len(stratum)), 1)]
        folds.append((training[np.isin(group, kept)], validation))
    return replace(split, folds=folds)


def _rarest_stratum(group: Rows, strata: Rows) -> Rows:
    """Of each group, as its place among the strata from the rarest on. `group` numbers each row's from 0."""
    _, stratum, members = np.unique(strata, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(members, kind="stable"))[stratum]
    rarest = np.full(group.max() + 1, len(members))
    np.minimum.at(rarest, group, rarity)
    return rarest


def deal(groups: Rows, strata: Rows, shares: Sequence[float], rng: np.random.Generator) -> Rows:
    """Each row's part. Groups are dealt, stratum by stratum, to the part that is furthest behind its share.

    A group counts under its rarest stratum. This takes linear time and any shares, as StratifiedGroupKFold does not.
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rarest = _rarest_stratum(group, strata)
    weights = [share / sum(shares) for share in shares]
    parts, held, dealt = np.empty(len(sizes), np.int64), [0] * len(shares), 0
    order = np.lexsort((rng.random(len(sizes)), rarest))
    for member, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        # The choice must not see the group's own size, or the small parts would get the small groups.
        parts[member] = part = max(range(len(shares)), key=lambda part: weights[part] * (dealt + 1) - held[part])
        held[part] += size
        dealt += size
    for part in range(len(shares)):  # a few large groups can leave a small part empty
        fullest = np.flatnonzero(parts == np.bincount(parts).argmax())
        if not (parts == part).any() and len(fullest) > 1:
            parts[fullest[sizes[fullest].argmin()]] = part
    return parts[group]


def make_split(order: Rows, groups: Texts | None, strata: Rows, parts: Texts | None, protocol: Protocol) -> Split:
    """`order` lists all rows in an order that does not depend on the table's; the results keep it."""
    codes = np.argsort(order) if groups is None else np.unique(groups, return_inverse=True)[1]
    rng = np.random.default_rng([protocol.seed, 2])

    def divide(rows: Rows, *shares: float) -> list[Rows]:
        number = len(set(codes[rows].tolist()))
        if number < len(shares):
            raise InputError(
                f"{count(number, 'row' if groups is None else 'group')} cannot be divided into {len(shares)} parts "
                f"(protocol.folds is {protocol.folds}). Lower it, or add data."
            )
        part = deal(codes[rows], strata[rows], shares, rng)
        return [rows[part == number] for number in range(len(shares))]

    given = {name: order[parts[order] == name] for name in set(parts)} if parts is not None else {"train": order}
    if "train" not in given:
        raise InputError("data.split: no row is marked train.")
    if groups is not None and parts is not None:
        first: dict[str, str] = {}
        both = sorted({g for g, part in zip(groups, parts, strict=True) if first.setdefault(g, part) != part})
        if both:
            raise InputError(
                f"data.split puts {count(len(both), 'group')} on two sides: {some(both)}. Keep each on one."
            )
    rest, test = given["train"], given.get("test")
    share = protocol.validation_share
    if protocol.crossed:
        if len(given) > 1:
            raise InputError(
                "protocol.test: the data fixes its own test or validation rows, so cross cannot be used. Remove one "
                "of the two."
            )
        tests, share = divide(rest, *[1] * protocol.folds), share / (1 - 1 / protocol.folds)
        inner = (divide(rest[~np.isin(rest, own)], 1 - share, share) for own in tests)
        return Split(np.concatenate(tests), [(training, validation) for training, validation in inner], own_tests=tests)
    if test is None:
        rest, test = divide(rest, 1 - protocol.test_share, protocol.test_share)
        share /= 1 - protocol.test_share
    if "validation" in given:
        return Split(test, [(rest, given["validation"])] * protocol.folds, repeats=protocol.folds > 1)
    held_out = divide(rest, 1 - share, share)[1:] if protocol.folds == 1 else divide(rest, *[1] * protocol.folds)
    return Split(test, [(rest[~np.isin(rest, validation)], validation) for validation in held_out])
