"""Values with a physical meaning get one window, and lengths are true."""

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
from PIL import Image

import study
from search_spaces.loading import load_spec
from study.data.file_decoding import decode_file
from study.data.images.decoding import NO_DATA, SPACING_CORRECTIONS, Decoding
from study.data.images.files import lone_file
from study.data.prepared import prepare
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_discs
from tests.support.volume_files import dicom_slice

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def data_of(folder, **keys):
    names = sorted(path.name for path in folder.iterdir() if path.suffix != ".csv")
    pd.DataFrame({"file": names, "y": np.arange(len(names)) + 10}).to_csv(folder / "labels.csv", index=False)
    paths = {"labels": folder / "labels.csv", "images": folder}
    return paths | {"task": "regression", "image": "file", "target": "y", "size": 16} | keys


def write_ct(path, seed, brightest=400, **tags):
    units = np.random.default_rng(seed).integers(-1000, 300, (16, 16))
    units[8, 8], units[0, 0] = 60, brightest
    header = dicom_slice(units + 1024, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024, **tags)
    header.save_as(path, enforce_file_format=True)


def test_one_density_is_one_grey_whatever_each_file_shows(tmp_path):
    write_ct(tmp_path / "a.dcm", 0, WindowCenter=40, WindowWidth=400)
    write_ct(tmp_path / "b.dcm", 1, WindowCenter=-600, WindowWidth=1500)
    write_ct(tmp_path / "c.dcm", 2, brightest=3000)
    levels = study.load_dataset({"data": data_of(tmp_path)}).images[:, 0, 8, 8]
    assert list(levels) == [np.float16(255 * 1060 / 2000)] * 3


def test_a_window_that_all_files_share_is_kept_by_the_model(tmp_path):
    (tmp_path / "own").mkdir()
    for row in range(60):
        write_ct(tmp_path / f"own/{row}.dcm", row, WindowCenter=40, WindowWidth=401)
    data = data_of(tmp_path / "own")
    assert study.load_dataset({"data": data}).images[0, 0, 8, 8] == round(255 * (60 + 160.5) / 400)
    run_inline(small_spec(data), tmp_path / "run")
    write_ct(tmp_path / "lung.dcm", 0, WindowCenter=-600, WindowWidth=1500)
    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", level=0.7))
    own, other = predictor.predict(tmp_path / "own/0.dcm", tmp_path / "lung.dcm")["mean"]
    assert other == pytest.approx(own)


def test_a_fill_value_that_no_header_declares_moves_no_window(tmp_path):
    body = np.random.default_rng(0).integers(-1000, 800, (16, 16, 4))
    for name, corner in (("a", -1000), ("b", -3024)):
        body[:3] = corner
        nibabel.save(nibabel.Nifti1Image(body.astype(np.int16), np.eye(4)), tmp_path / f"{name}.nii")
    np.testing.assert_array_equal(*study.load_dataset({"data": data_of(tmp_path, slices=4)}).images)


@pytest.mark.parametrize(("code", "tags"), [(-9999, []), (-77, [(42113, "s", 0, "-77")]), (np.nan, [])])
def test_temperatures_keep_their_level_and_no_data_is_black(tmp_path, code, tags):
    for row, level in enumerate((10, 20, 30)):
        values = (level + 5 * RAMP).astype(np.float32)
        values[5, 5] = code
        tifffile.imwrite(tmp_path / f"{row}.tif", values, extratags=tags)
    images = study.load_dataset({"data": data_of(tmp_path)}).images
    assert list(images[:, 0, 0, 0]) == [0, 102, 204]
    assert not images[:, 0, 5, 5].any()


def test_a_model_of_an_earlier_release_gets_the_pixels_that_it_was_trained_on(tmp_path):
    values = np.where(RAMP > 0, 10 + RAMP, -9999).astype(np.float32)
    tifffile.imwrite(path := tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    now, then = (decode_file(lone_file(str(path), "a.tif"), Decoding(16, 16, ignores=own)) for own in ((), (NO_DATA,)))
    assert len(np.unique(now.pixels)) > 250
    assert list(np.unique(then.pixels)) == [0, 255]


def test_files_of_12_and_of_16_bits_each_keep_their_contrast(tmp_path):
    for row, top in enumerate((4095, 65535)):
        Image.fromarray((top * RAMP).astype(np.uint16)).save(tmp_path / f"{row}.png")
    assert list(study.load_dataset({"data": data_of(tmp_path)}).images.max(axis=(1, 2, 3))) == [255, 255]


@pytest.mark.parametrize(("kind", "message"), [(np.uint8, "have 8 bits"), (np.uint16, "another unit or offset")])
def test_a_set_that_the_window_does_not_fit_is_a_question(tmp_path, kind, message):
    for site in "ab":
        (tmp_path / site).mkdir()
    for row in range(40):
        write_ct(tmp_path / f"a/{row}.dcm", row)
        values = np.random.default_rng(100 + row).integers(255 if kind == np.uint8 else 2000, size=(16, 16))
        Image.fromarray(values.astype(kind)).save(tmp_path / f"b/{row}.png")
    other = {"labels": data_of(tmp_path / "b")["labels"]}
    with pytest.raises(study.InputError, match=message):
        prepare(load_spec(small_spec(data_of(tmp_path / "a", external={"b": other}))))
    assert prepare(load_spec(small_spec(data_of(tmp_path / "a", external={"b": other | {"window": [0, 255]}})))).sets


def test_a_window_that_misses_most_images_is_a_question(tmp_path):
    for row in range(6):
        write_ct(tmp_path / f"{row}.dcm", row)
    with pytest.raises(study.InputError, match="window of 5000 to 6000 misses their values"):
        study.load_dataset({"data": data_of(tmp_path, window=[5000, 6000])})


def region():
    item = pydicom.Dataset()
    item.update({"PhysicalDeltaX": 0.01, "PhysicalDeltaY": 0.01, "PhysicalUnitsXDirection": 3})
    item.PhysicalUnitsYDirection = 3
    return item


@pytest.mark.parametrize(
    ("tags", "uncorrected"),
    [
        ({"PixelSpacing": [0.1, 0.1], "ImagerPixelSpacing": [0.2, 0.2]}, 0.1),
        ({"ImagerPixelSpacing": [0.18, 0.18], "EstimatedRadiographicMagnificationFactor": 1.8}, 0.18),
        ({"ImagerPixelSpacing": [0.2, 0.2], "DistanceSourceToDetector": 1000, "DistanceSourceToPatient": 500}, 0.2),
        ({"PixelSpacing": [1, 1], "SequenceOfUltrasoundRegions": [region()]}, 1),
    ],
)
def test_a_pixel_is_measured_in_the_patient(tmp_path, tags, uncorrected):
    dicom_slice(255 * RAMP, **tags).save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    for ignores, spacing in (((), 0.1), ((SPACING_CORRECTIONS,), uncorrected)):
        decoded = decode_file(lone_file(str(path), "a.dcm"), Decoding(8, 8, reads_spacing=True, ignores=ignores))
        assert decoded.extent[:2] == pytest.approx((16 * spacing,) * 2)


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (100, 100), "resolutionunit": "CENTIMETER"},
        {"imagej": True, "resolution": (0.01, 0.01), "metadata": {"unit": "um"}},
        {"ome": True, "metadata": {"axes": "YX", "PhysicalSizeX": 100, "PhysicalSizeY": 100}},
    ],
)
def test_a_tiffs_spacing_is_read(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", (255 * RAMP).astype(np.uint8), **options)
    decoded = decode_file(lone_file(str(path), "a.tif"), Decoding(8, 8, reads_spacing=True))
    assert decoded.extent[:2] == pytest.approx((1.6, 1.6))


@pytest.mark.parametrize(("shape", "spacing"), [((8, 16), [1, 1]), ((16, 16), [0.5, 1])])
def test_a_length_is_never_stretched(tmp_path, shape, spacing):
    dicom_slice(np.full(shape, 9), PixelSpacing=spacing, WindowCenter=0, WindowWidth=2).save_as(
        tmp_path / "a.dcm", enforce_file_format=True
    )
    [[image]] = study.load_dataset({"data": data_of(tmp_path, scale="dicom", unit="mm")}).images
    assert (image.any(axis=1).sum(), image.any(axis=0).sum()) == (8, 16)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_scale_in_another_unit_is_a_question_in_training_and_is_referred_later(tmp_path):
    data = write_discs(tmp_path, 80) | {"scale": "pixel"}
    run_inline(small_spec(data), tmp_path / "run")
    table = pd.read_csv(data["labels"])
    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", level=0.7))
    for factor, are_referred in ((1, False), (0.1, True), (10, True)):
        reasons = predictor.predict(table[:5].assign(pixel=0.05 * factor), images=tmp_path)["reason"]
        assert list(reasons.str.contains("the scale")) == [are_referred] * 5
    table.assign(pixel=table["pixel"].mask(table.index == 3, 2.0)).to_csv(data["labels"], index=False)
    with pytest.raises(study.InputError, match=r"1 row whose scale is .* from all others.*row 5"):
        study.load_dataset({"data": data})


@pytest.mark.parametrize(("lowest", "padding"), [(-120, -120), (-1000, -1500)])
def test_a_ct_with_no_air_or_with_any_padding_is_a_ct(tmp_path, lowest, padding):
    for row in range(3):
        units = np.random.default_rng(row).integers(lowest, 200 + 300 * row, (16, 16, 4)).astype(np.int16)
        units[:2], units[6:10, 6:10] = padding, 60
        nibabel.save(nibabel.Nifti1Image(units, np.eye(4)), tmp_path / f"{row}.nii.gz")
    assert list(study.load_dataset({"data": data_of(tmp_path, slices=2)}).images[:, 0, 8, 8]) == [135] * 3


@pytest.mark.parametrize(("odd", "colours"), [(65535, 1), (9000, 3)])
def test_a_high_no_data_value_or_a_bright_pixel_changes_no_other_pixel(tmp_path, odd, colours):
    for row in range(4):
        values = (
            np.repeat((1000 + 200 * np.kron(RAMP, np.ones((4, 4))))[..., None], colours, axis=2)
            .astype(np.uint16)
            .squeeze()
        )
        values[0, 1] = odd if row == 0 else values[0, 1]
        with tifffile.TiffWriter(tmp_path / f"{row}.tif") as file:
            file.write(values)
            file.write(values[::2, ::2], subfiletype=1)
    greys = study.load_dataset({"data": data_of(tmp_path)}).images[:, 0, 8, 8]
    assert len(set(greys)) == 1
    assert 100 < greys[0] < 160


def test_ct_in_hounsfield_units_does_not_fit_a_study_that_has_an_offset(tmp_path):
    for name in ("own", "other"):
        (tmp_path / name).mkdir()
    for row in range(40):
        stored = np.random.default_rng(row).integers(24, 2400, (16, 16), dtype=np.uint16)
        Image.fromarray(stored).save(tmp_path / f"own/{row}.png")
        write_ct(tmp_path / f"other/{row}.dcm", row)
    other = {key: value for key, value in data_of(tmp_path / "other").items() if key in ("labels", "images")}
    with pytest.raises(study.InputError, match="another unit or offset"):
        prepare(load_spec(small_spec(data_of(tmp_path / "own", external={"b": other}))))
