"""Whole volumes and their masks, from files to what a model gets."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel import orientations
from PIL import Image

from analysis.masks.measures import measured
from search_spaces.common.errors import InputError
from search_spaces.geometry import window_starts
from search_spaces.loading import load_spec
from study.data.images.files import ImageFile
from study.data.images.sequences import with_sequences_joined
from study.data.loading import of_spec
from study.data.prepared import prepare, scoring_task
from study.data.scans.planning import resampled_shape, scan_geometry
from study.data.volume_detection import with_volumes_found
from study.data.volumes.grid import Turn
from study.data.volumes.volume import Volume
from study.starter.guess import Given
from study.starter.guessing import guess
from tests.support.scans import (
    affine_at,
    scan_spec,
    scene,
    write_full_series,
    write_nifti,
    write_scans,
    write_seg,
    write_with_itk,
)

AFFINE, NAMES = affine_at(), {1: "hook", 2: "ball"}
CASES = [scene(np.random.default_rng(seed)) for seed in range(3)]


def upright(values):
    return values.T[:, ::-1, ::-1]


def loaded(folder, **keys):
    data = {"task": "segmentation", "images": str(folder / "images"), "masks": str(folder / "masks"), "classes": NAMES}
    return of_spec(load_spec({"data": {key: value for key, value in (data | keys).items() if value is not None}}))


def assert_has_the_cases(data):
    assert len(data) == len(CASES)
    for row, (values, labels) in enumerate(CASES):
        np.testing.assert_array_equal(data.masks.truths[row][0], [upright(labels == 1), upright(labels == 2)])
        np.testing.assert_allclose(data.masks.spacing[row], [2, 1.25, 1.5], rtol=1e-5)
        assert np.corrcoef(data.images[row][0].ravel(), upright(values).ravel())[0, 1] > 0.995


def write_plain(folder, images=True, masks=True):
    for row, (values, labels) in enumerate(CASES):
        if images:
            write_nifti(folder / f"images/c{row}.nii.gz", values, AFFINE)
        if masks:
            write_nifti(folder / f"masks/c{row}.nii.gz", labels, AFFINE)


@settings(max_examples=48, deadline=None, derandomize=True)
@given(st.permutations(range(3)), st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3))
def test_every_order_of_voxels_gives_one_upright_grid_and_goes_back(order, signs):
    values = CASES[0][0]
    stored = nibabel.Nifti1Image(values, AFFINE).as_reoriented(np.c_[order, signs])
    volume = Volume(np.asarray(stored.dataobj), stored.affine[:3, :3], affine=stored.affine)
    turn = Turn.of(volume)
    np.testing.assert_array_equal(turn.upright(volume.values), upright(values))
    np.testing.assert_array_equal(turn.as_stored(upright(values)), volume.values)
    np.testing.assert_allclose(turn.grid.affine @ [3, 0, 0, 1], AFFINE @ [21, 25, 3, 1])
    assert orientations.aff2axcodes(turn.grid.affine) == ("S", "P", "L")


@pytest.mark.parametrize("form", ["turned", "nrrd", "mha", "float", "finer", "larger", "rounded"])
def test_a_mask_meets_its_scan_by_its_place_in_the_patient(tmp_path, form):
    write_plain(tmp_path, masks=False)
    for row, (_, labels) in enumerate(CASES):
        path, affine = tmp_path / f"masks/c{row}_seg.nii.gz", AFFINE
        if form in ("nrrd", "mha"):
            write_with_itk(tmp_path / f"masks/c{row}.{form}", labels, affine)
            continue
        if form == "finer":
            labels, affine = (
                labels.repeat(3, axis=2),
                AFFINE @ [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1 / 3, -1 / 3], [0, 0, 0, 1]],
            )
        elif form == "larger":
            labels, affine = np.pad(labels, [(3, 0), (0, 2), (1, 1)]), AFFINE @ affine_at((1, 1, 1), (-3, 0, -1))
        elif form == "rounded":
            affine = AFFINE + np.r_[np.full((3, 4), 1e-4), np.zeros((1, 4))]
        write_nifti(path, labels.astype(np.float32) if form == "float" else labels, affine, "ILP")
    assert_has_the_cases(loaded(tmp_path))


@pytest.mark.parametrize("where", ["beside", "apart"])
def test_a_dicom_seg_finds_its_series_whatever_it_is_called(tmp_path, where):
    for row, (values, labels) in enumerate(CASES):
        headers = write_full_series(tmp_path / f"images/p{row}/series", values, AFFINE)
        path = tmp_path / (f"images/p{row}/seg/1-1.dcm" if where == "beside" else f"masks/{2 - row}.dcm")
        write_seg(path, headers, labels, list(NAMES.values()))
    data = loaded(tmp_path, classes=None, masks=str(tmp_path / ("images" if where == "beside" else "masks")))
    assert list(data.names) == ["ball", "hook"]
    assert_has_the_cases(
        loaded(tmp_path, classes=["hook", "ball"], masks=str(tmp_path / ("images" if where == "beside" else "masks")))
    )


def test_a_series_takes_a_nifti_mask_that_is_named_after_its_patient(tmp_path):
    write_plain(tmp_path, images=False)
    for row, (values, _) in enumerate(CASES):
        write_full_series(tmp_path / f"images/c{row}/study/series", values, AFFINE)
    assert_has_the_cases(loaded(tmp_path))


@pytest.mark.parametrize("each_structure", [False, True])
def test_a_folder_for_each_case(tmp_path, each_structure):
    for row, (values, labels) in enumerate(CASES):
        write_nifti(tmp_path / f"images/case_0{row}/imaging.nii.gz", values, AFFINE)
        files = {f"segmentations/{name}": labels == value for value, name in NAMES.items()}
        for name, mask in (files if each_structure else {"segmentation": labels}).items():
            write_nifti(tmp_path / f"images/case_0{row}/{name}.nii.gz", mask.astype(np.uint8), AFFINE)
    classes = list(NAMES.values()) if each_structure else NAMES
    assert_has_the_cases(loaded(tmp_path, masks=str(tmp_path / "images"), classes=classes))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda labels: (labels[2:-3], AFFINE @ affine_at((1, 1, 1), (2, 0, 0))),
            "c1.nii.gz: it does not cover its scan",
        ),
        (lambda labels: (labels, affine_at((2, 2, 3))), "c1.nii.gz: it has its scan's shape and lies elsewhere"),
        (lambda labels: (labels, AFFINE @ affine_at((1, 1, 1), (0, 0, 1))), "c1.nii.gz: it has its scan's shape"),
        (lambda labels: (labels / np.float32(3), AFFINE), "c1.nii.gz: its values are those of a scan or of prob"),
        (lambda labels: (CASES[1][0], AFFINE), "does not name their value"),
    ],
)
def test_a_mask_that_cannot_be_right_is_refused_by_name(tmp_path, change, cause):
    write_plain(tmp_path)
    write_nifti(tmp_path / "masks/c1.nii.gz", *change(CASES[1][1]))
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path)


@pytest.mark.parametrize("form", ["numbers", "names", "folders", "columns", "4d"])
def test_sequences_are_channels(tmp_path, form):
    write_plain(tmp_path, images=False)
    patterns = {
        "numbers": ("c{}_0000", "c{}_0001"),
        "names": ("c{}_FLAIR", "c{}_t1"),
        "folders": ("c{}/flair", "c{}/t1"),
    }
    first, second = patterns.get(form, ("c{}", "other{}"))
    for row, (values, _) in enumerate(CASES):
        if form == "4d":
            write_nifti(tmp_path / f"images/c{row}.nii.gz", np.stack([values, 900 - values], axis=3), AFFINE)
            continue
        write_nifti(tmp_path / f"images/{first.format(row)}.nii.gz", values, AFFINE)
        shifted = AFFINE @ affine_at((1, 1, 1), (-2, 0, 0))  # on a grid of its own
        wider = np.pad(900 - values, [(2, 1), (0, 0), (0, 0)], mode="edge")
        write_nifti(tmp_path / f"images/{second.format(row)}.nii.gz", wider, shifted, "SAL")
    keys = {}
    if form == "columns":
        pd.DataFrame({"b": [f"other{n}" for n in range(3)], "a": [f"c{n}" for n in range(3)]}).to_csv(
            tmp_path / "t.csv"
        )
        keys = {"labels": str(tmp_path / "t.csv"), "image": ["a", "b"]}
    data = loaded(tmp_path, **keys)
    assert_has_the_cases(data)
    assert np.corrcoef(data.images[0].reshape(2, -1))[0, 1] < -0.99


def test_a_case_that_lacks_a_sequence_is_named(tmp_path):
    write_plain(tmp_path, images=False)
    for row, (values, _) in enumerate(CASES):
        for name in ("t1", "t2", "flair")[: 2 if row == 1 else 3]:
            write_nifti(tmp_path / f"images/c{row}_{name}.nii.gz", values, AFFINE)
    with pytest.raises(InputError, match=r"c1.nii.gz: its sequences are t1, t2, and the study's are flair, t1, t2"):
        loaded(tmp_path)


def test_ct_has_one_window_and_keeps_single_units_and_mr_goes_by_each_scan(tmp_path):
    for row, (values, labels) in enumerate(CASES):
        hounsfield = values - np.int16(400)
        hounsfield[:, :2][labels[:, :2] == 0] = -1000
        write_nifti(tmp_path / f"ct/c{row}.nii.gz", hounsfield, AFFINE)
        write_nifti(tmp_path / f"images/c{row}.nii.gz", CASES[0][0] * np.float32(10**row), AFFINE)
        write_nifti(tmp_path / f"masks/c{row}.nii.gz", labels, AFFINE)
    mr, ct = loaded(tmp_path), loaded(tmp_path, images=str(tmp_path / "ct"), window=[-1000, 1000])
    np.testing.assert_allclose(mr.images[0], mr.images[2], atol=0.13)
    recovered = ct.images[2][0].astype(float) * 2000 / 255 - 1000
    np.testing.assert_array_equal(recovered.round(), upright(hounsfield))
    assert loaded(tmp_path, images=str(tmp_path / "ct")).intake.decoding.scan.windows == ((-200, 300),)


def test_the_plan_sees_no_test_scan(tmp_path):
    spec = with_volumes_found(load_spec(scan_spec(write_scans(tmp_path, 12), protocol={"test_share": 0.6})))
    before = prepare(spec)
    for name in before.data.ids[before.split.test]:
        for folder in ("images", "masks"):
            image = nibabel.load(tmp_path / folder / name)
            nibabel.Nifti1Image(np.asarray(image.dataobj), np.diag([2, 2, 2, 1]) @ image.affine).to_filename(
                image.get_filename()
            )
    after = prepare(spec)
    assert list(after.split.test) == list(before.split.test)
    assert after.data.geometry == before.data.geometry
    assert after.data.images[after.split.test[0]].size == 8 * before.data.images[after.split.test[0]].size


def test_thick_slices_get_a_flat_patch_whose_maps_keep_every_slice():
    spacings = np.c_[np.linspace(3, 6, 11), np.full((11, 2), 0.7)]
    geometry = scan_geometry(np.tile([300, 358.4, 358.4], (11, 1)), spacings, 1, 96, (), has_masks=True)
    assert geometry.spacing == (3.3, 0.7, 0.7)
    assert geometry.patching.stride == (1, 2, 2)
    assert np.ptp(np.multiply(geometry.frame, geometry.spacing)) < 10
    assert np.prod(geometry.frame) == pytest.approx(96**3, rel=0.1)
    with pytest.raises(ValueError, match="past the limit of 268,435,456"):
        resampled_shape(np.array([300, 3584, 3584]), geometry)


def test_without_masks_every_scan_fits_the_frame_whole():
    extents = np.random.default_rng(0).uniform(200, 300, (40, 3))
    geometry = scan_geometry(extents, np.ones((40, 3)), 1, 64, (), has_masks=False)
    assert np.prod(geometry.frame) < 1.25 * 64**3
    shape = resampled_shape(np.array([600, 300, 150]), geometry)
    assert shape == pytest.approx(np.array([1, 0.5, 0.25]) * geometry.depth, abs=1)


@settings(derandomize=True)
@given(st.integers(1, 300), st.integers(2, 80))
def test_windows_cover_a_side_and_overlap(side, window):
    starts = window_starts(side, window)
    assert starts[0] <= 0
    assert starts[-1] + window >= side
    assert max(np.diff(starts), default=0) <= np.ceil(0.75 * window)


@pytest.mark.parametrize(
    "labels", [{"0": "background", "1": "hook", "2": "ball"}, {"background": 0, "hook": 1, "ball": 2, "ignore": 3}]
)
def test_init_needs_only_the_folder_of_a_dataset_json(tmp_path, labels):
    for row, (values, mask) in enumerate(CASES):
        write_nifti(tmp_path / f"imagesTr/c_00{row}{'_0000' * ('hook' in labels)}.nii.gz", values, AFFINE)
        write_nifti(tmp_path / f"labelsTr/c_00{row}.nii.gz", mask, AFFINE)
    (tmp_path / "imagesTr/._c_000.nii.gz").write_bytes(b"\0")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    guessed = guess(tmp_path, None, Given())
    assert guessed.data.get("unknown", []) == [3] * ("ignore" in labels)
    data = of_spec(load_spec({"data": guessed.data}))
    assert list(data.names) == ["hook", "ball"]
    assert_has_the_cases(data)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"spacing": [1, 2]}, "a voxel's width, height and depth"),
        ({"measure": "area"}, "has a volume and a diameter"),
        ({"size": [32, 48]}, "one number as its size"),
        ({"spacing": 0.01}, "past the limit"),
    ],
)
def test_keys_that_do_not_suit_volumes(tmp_path, keys, cause):
    write_plain(tmp_path)
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, **keys)


def test_volumes_that_state_no_spacing_are_not_measured_in_millimetres(tmp_path):
    for folder, part in (("images", 0), ("masks", 1)):
        (tmp_path / folder).mkdir()
        for row, case in enumerate(CASES):
            tifffile.imwrite(tmp_path / f"{folder}/c{row}.tif", case[part].T, photometric="minisblack")
    with pytest.raises(InputError, match=r"states no spacing.*data.unit: px"):
        loaded(tmp_path)
    guessed = guess(None, tmp_path / "images", Given(masks=[tmp_path / "masks"]))
    data = load_spec({"data": guessed.data}).data
    (measure, _), scoring = (task := scoring_task(data, ["a", "b"])).each_measure, task.mask_scoring(pads=False)
    assert (measure.unit, measured(CASES[0][1] == 1, (1, 1, 1), scoring.measures)) == ("px³", (CASES[0][1] == 1).sum())


def test_a_tilted_gantry_adds_no_volume():
    sheared = AFFINE @ [[1, 0, 0, 0], [0, 1, 0.7, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    grid = Turn.of(Volume(CASES[0][0], sheared[:3, :3], affine=sheared)).grid
    assert grid.spacing.prod() == pytest.approx(np.linalg.det(sheared))


def test_the_finest_sequence_gives_the_grid(tmp_path):
    write_plain(tmp_path, images=False)
    for row, (values, _) in enumerate(CASES):
        write_nifti(tmp_path / f"images/c{row}_adc.nii.gz", values[::2, ::2], AFFINE @ affine_at((2, 2, 1), (0, 0, 0)))
        write_nifti(tmp_path / f"images/c{row}_t2w.nii.gz", values, AFFINE)
    np.testing.assert_array_equal(loaded(tmp_path).masks.truths[0][0, 0], upright(CASES[0][1] == 1))


@pytest.mark.parametrize("pattern", ["{:04d}", "case-{:04d}", "case_{:04d}"])
def test_numbered_cases_are_no_sequences(pattern):
    files = [ImageFile(name := f"{pattern.format(n)}.nii.gz", f"/data/{name}") for n in (0, 1, 2, 5, 12, 40)]
    assert with_sequences_joined(files) == files


def test_a_seg_for_each_structure(tmp_path):
    for row, (values, labels) in enumerate(CASES):
        headers = write_full_series(tmp_path / f"images/p{row}", values, AFFINE)
        for value, name in NAMES.items():
            write_seg(tmp_path / f"masks/{row}-{value}.dcm", headers, (labels == value).astype(np.uint8), [name])
    assert_has_the_cases(loaded(tmp_path, classes=["hook", "ball"]))


def test_a_region_without_its_inner_ones_is_named_so(tmp_path):
    write_plain(tmp_path)
    for old, new in (("images", "imagesTr"), ("masks", "labelsTr")):
        (tmp_path / old).rename(tmp_path / new)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "whole": [1, 2], "core": 2}}))
    assert guess(tmp_path, None, Given()).data["classes"] == {1: "whole without core", 2: "core"}


def test_images_stay_images_among_more_files_of_volumes(tmp_path):
    write_plain(tmp_path)
    for row in range(2):
        Image.new("L", (8, 8), row).save(tmp_path / f"c{row}.png")
    pd.DataFrame({"id": ["c0", "c1"], "age": [1, 2]}).to_csv(tmp_path / "t.csv")
    data = {"task": "regression", "labels": str(tmp_path / "t.csv"), "images": str(tmp_path), "image": "id"}
    assert with_volumes_found(load_spec({"data": data})).data.spacing is None


def test_deep_images_keep_more_than_8_bits_under_a_wide_window(tmp_path):
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    for row in range(3):
        Image.fromarray(np.roll(ramp, row)).save(tmp_path / f"{row}.png")
    pd.DataFrame({"id": range(3), "age": [1, 2, 3]}).to_csv(tmp_path / "t.csv")
    data = {
        "task": "regression",
        "labels": str(tmp_path / "t.csv"),
        "images": str(tmp_path),
        "image": "id",
        "target": "age",
    }
    wide, narrow = (of_spec(load_spec({"data": data | {"window": own}})).images for own in ([0, 4095], [0, 400]))
    np.testing.assert_allclose(wide[0, 0], ramp / 4095 * 255, atol=0.063)
    assert narrow.dtype == np.uint8
