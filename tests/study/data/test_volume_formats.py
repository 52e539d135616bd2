"""Every way in which a volume's file states its direction, spacing and colour gives one result."""

import gzip
import tracemalloc
import zipfile

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
import tifffile

import study
from search_spaces.common.errors import StudyStopped
from study.data.file_decoding import decode_file
from study.data.images.decoding import STACK_TAGS, Decoding
from study.data.images.index import Contents, ImageIndex
from tests.support.volume_files import dicom_slice, write_series

VALUES = np.random.default_rng(0).integers(250, size=(10, 12, 7)).astype(np.int16)
VOLUME = nibabel.Nifti1Image(VALUES, np.diag([0.8, 0.5, 2.0, 1]))
AS_SHOWN = VALUES.T[:, ::-1, ::-1].astype(np.uint8)
DECODING = Decoding(12, 10, window=(0, 255), slices=7)


def read(folder, decoding=DECODING):
    [file] = Contents([folder]).images(volumes=True)
    return decode_file(file, decoding)


def assert_is_the_volume(decoded):
    np.testing.assert_array_equal(decoded.pixels.reshape(AS_SHOWN.shape), AS_SHOWN)
    assert decoded.extent == pytest.approx((8, 6, 14))


def load(folder, names, **keys):
    table = pd.DataFrame({"scan": names, "y": range(len(names))})
    data = {"task": "regression", "labels": table, "images": folder, "image": "scan", "target": "y", "slices": 7}
    return study.load_dataset({"data": data | {"size": [12, 10], "window": [0, 255]} | keys})


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.img", "a.img.gz"])
def test_other_formats_on_a_disk_and_in_a_zip(tmp_path, name):
    turned, folder = VOLUME.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]])), tmp_path / "scans"
    folder.mkdir()
    if ".img" in name:
        nibabel.save(nibabel.Nifti1Pair(np.asarray(turned.dataobj), turned.affine), folder / name)
    else:
        nibabel.save(turned, tmp_path / "source.nii")
        SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "source.nii"), folder / name, useCompression=True)
    assert_is_the_volume(read(folder))
    with zipfile.ZipFile(tmp_path / "scans.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    np.testing.assert_array_equal(load(tmp_path / "scans.zip", ["a"]).images[0], read(folder).pixels)


def test_a_header_cannot_name_a_file_elsewhere(tmp_path):
    (tmp_path / "private").write_bytes(bytes(1000))
    header = f"NDims = 3\nDimSize = 5 5 5\nElementType = MET_UCHAR\nElementDataFile = {tmp_path}/private\n"
    (tmp_path / "a.mha").write_text(header)
    with pytest.raises(ValueError, match="must lie beside it"):
        read(tmp_path)


IMAGEJ = {"imagej": True, "resolution": (1 / 0.8, 2), "metadata": {"unit": "mm", "spacing": 2, "axes": "ZYX"}}
OME = {"PhysicalSizeX": 800, "PhysicalSizeY": 500, "PhysicalSizeZ": 2000, "axes": "ZYX"}
GREYS = np.tile(np.arange(256, dtype=np.uint16)[::-1] * 257, (3, 1))


@pytest.mark.parametrize(
    ("values", "options"),
    [(AS_SHOWN, IMAGEJ), (AS_SHOWN, IMAGEJ | {"truncate": True}), (AS_SHOWN, {"ome": True, "metadata": OME})],
)
def test_a_tiff_stacks_spacing(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_is_the_volume(read(tmp_path))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (255 - AS_SHOWN, {"photometric": "miniswhite"}),
        (255 - AS_SHOWN, {"photometric": "palette", "colormap": GREYS}),
        (np.stack([AS_SHOWN] * 3, axis=1), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.stack([AS_SHOWN] * 4, axis=3), {"photometric": "rgb"}),
        (np.rot90(AS_SHOWN, axes=(1, 2)), {"extratags": [(274, "H", 1, 6)]}),
        (AS_SHOWN[:, ::-1], {"extratags": [(274, "H", 1, 4)]}),
    ],
)
def test_a_tiff_stacks_colour_and_direction(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    np.testing.assert_array_equal(read(tmp_path).pixels.reshape(AS_SHOWN.shape), AS_SHOWN)


def test_a_model_of_an_earlier_release_gets_a_stack_as_it_is_stored(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", AS_SHOWN, photometric="miniswhite", resolution=(9, 9), resolutionunit=3)
    decoded = read(tmp_path, Decoding(12, 10, window=(0, 255), slices=7, ignores=(STACK_TAGS,)))
    np.testing.assert_array_equal(decoded.pixels.reshape(AS_SHOWN.shape), AS_SHOWN)
    assert decoded.extent == (10, 12, 7)


@pytest.mark.parametrize("places", [{"GridFrameOffsetVector": list(range(0, -14, -2))}, {"SpacingBetweenSlices": -2}])
def test_frames_that_run_from_the_head_down_whatever_the_preamble(tmp_path, places):
    header = dicom_slice(AS_SHOWN[::-1], ImageOrientationPatient=[1, 0, 0, 0, 1, 0], PixelSpacing=[0.5, 0.8], **places)
    header.preamble = b"II*\0".ljust(128, b"\0")
    header.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_is_the_volume(read(tmp_path))


def test_what_lies_beside_a_series_is_passed_over_and_a_folder_finds_its_one_volume(tmp_path):
    folder = tmp_path / "P1/2020/axial"
    write_series(folder, VALUES, VOLUME.affine)
    for name, kind in (("DIRFILE", "MediaStorageDirectoryStorage"), ("RS.dcm", "RTStructureSetStorage")):
        header = dicom_slice(VALUES[0], SOPClassUID=getattr(pydicom.uid, kind))
        del header.PixelData, header.Rows
        header.save_as(folder / name, enforce_file_format=True)
    dicom_slice(VALUES, Modality="RTDOSE").save_as(folder / "A-dose.dcm", enforce_file_format=True)
    dicom_slice(VALUES[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]).save_as(
        folder / "scout.dcm", enforce_file_format=True
    )
    (tmp_path / "P2").mkdir()
    nibabel.save(VOLUME, tmp_path / "P2/ct.nii.gz")
    np.testing.assert_array_equal(*load(tmp_path, ["P1", "P2"]).images)
    nibabel.save(VOLUME, tmp_path / "P2/mr.nii.gz")
    with pytest.raises(study.InputError, match="fits several files"):
        load(tmp_path, ["P1", "P2"])


def write_uneven(folder, heights, thicknesses):
    folder.mkdir(exist_ok=True)
    for height, thickness in zip(heights, thicknesses, strict=True):
        where = {"ImagePositionPatient": [0, 0, height], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        header = dicom_slice(np.full((4, 4), 4 * height), SliceThickness=thickness, **where)
        header.save_as(folder / f"{height}.dcm", enforce_file_format=True)


@pytest.mark.parametrize("thicknesses", [[2] * 12 + [6] * 6, [None] * 18])
def test_thin_and_thick_slices_are_resampled_by_position(tmp_path, thicknesses):
    heights = [*range(1, 24, 2), *range(27, 60, 6)]
    write_uneven(tmp_path, heights, thicknesses)
    decoded = read(tmp_path, Decoding(4, 4, window=(0, 255), slices=6))
    np.testing.assert_allclose(decoded.pixels[0, 4:-4:4, 0], 4 * np.array([15, 25, 35, 45]), atol=2)
    assert decoded.extent[2] == pytest.approx(60)
    (tmp_path / "39.dcm").unlink()
    with pytest.raises(ValueError, match="has a gap"):
        read(tmp_path)


def test_a_volume_that_may_be_mirrored_is_a_question(tmp_path):
    nibabel.save(VOLUME, tmp_path / "plain.nii")
    nibabel.save(nibabel.Nifti1Image(VALUES, None), tmp_path / "unset.nii")
    torn = nibabel.Nifti1Image(VALUES, VOLUME.affine)
    torn.set_qform(VOLUME.affine, 1)
    torn.set_sform(VOLUME.affine @ np.diag([-1, 1, 1, 1]), 1)
    nibabel.save(torn, tmp_path / "torn.nii")
    with pytest.raises(study.InputError, match=r"unset: its header states no.*torn: its qform.*data.orientation"):
        load(tmp_path, ["plain", "unset", "torn"])
    np.testing.assert_array_equal(*load(tmp_path, ["plain", "torn"], orientation="qform").images)
    plain, mirrored = load(tmp_path, ["plain", "torn"], orientation="sform").images
    np.testing.assert_array_equal(plain, mirrored[..., ::-1])
    assert len(load(tmp_path, ["unset"])) == 1


@pytest.mark.parametrize("kind", ["nii.gz", "series"])
def test_decoding_takes_under_12_bytes_a_voxel(tmp_path, kind):
    values = np.random.default_rng(0).integers(999, size=(128, 128, 60)).astype(np.int16)
    if kind == "series":
        write_series(tmp_path / "a", values, np.eye(4))
    else:
        (image := nibabel.Nifti1Image(values, np.eye(4))).header.set_slope_inter(0.5, 3)
        nibabel.save(image, tmp_path / "a.nii.gz")
    tracemalloc.start()
    read(tmp_path, Decoding(16, 16, slices=4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * values.size


def test_a_tiny_file_cannot_claim_gigabytes(tmp_path):
    (header := nibabel.Nifti1Header()).set_data_shape((512, 512, 1024))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(104)))
    with pytest.raises(ValueError, match="bytes cannot hold 512 x 512 x 1024 voxels"):
        read(tmp_path)


def test_a_lack_of_memory_drops_no_row(tmp_path, monkeypatch):
    def too_large(*_):
        raise MemoryError

    nibabel.save(VOLUME, tmp_path / "a.nii")
    monkeypatch.setattr("study.data.volumes.nifti._values", too_large)
    with pytest.raises(StudyStopped, match="memory ran out"):
        load(tmp_path, ["a"], drop="unreadable_images")


def test_an_id_in_deep_folders_is_compared_with_its_own_file_alone(tmp_path):
    names = [f"patient{number}/study1/view1.png" for number in range(50)]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    index = ImageIndex([tmp_path])
    assert [file.name for name in names for file in index.find(name)] == names
    assert max(len(files) for files in index._by_ending[3].values()) == 1
