import itertools

import numpy as np
import pydicom
import pytest
from PIL import Image

from study.data.images.decoding import Decoding, decode
from tests.support.image_files import dicom, saved

RAMP = np.tile(np.arange(0, 256, 17), (8, 1))  # 16 wide, 8 high
SAME = Decoding(8, 16)


GREY = Image.fromarray(RAMP.astype(np.uint8))


@pytest.mark.parametrize(
    "raw",
    [
        *(saved(GREY.convert(mode)) for mode in ("L", "RGB", "RGBA", "LA", "P")),
        saved(GREY.convert("CMYK"), "TIFF"),
        saved((RAMP * 257).astype(np.uint16)),
        saved((RAMP * 16 + 30000).astype(np.uint16)),
        saved((RAMP * 16).astype(">u2"), "TIFF"),
        saved((RAMP / 255).astype(np.float32), "TIFF"),
        dicom(RAMP * 16),
        dicom(RAMP * 16, compression=pydicom.uid.RLELossless),
        dicom((255 - RAMP) * 16, "MONOCHROME1"),
        dicom((255 - RAMP) * 16, "MONOCHROME1", PresentationLUTShape="INVERSE"),
        dicom(RAMP + 500, RescaleSlope=2, RescaleIntercept=-1000, WindowCenter=[255.5, 9], WindowWidth=[511, 9]),
    ],
    ids=itertools.count(),
)
def test_every_form_of_one_picture_gives_its_pixels(raw):
    pixels, size = decode(raw, SAME)
    assert size == (16, 8)
    np.testing.assert_array_equal(pixels, RAMP[None])


def test_the_specs_window_is_in_rescaled_values_and_beats_the_files():
    expected = np.clip((RAMP - 100) * 255 / 51, 0, 255)[None]
    raw = dicom(RAMP + 1024, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=0, WindowWidth=4000)
    np.testing.assert_array_equal(decode(raw, Decoding(8, 16, window=(100, 151)))[0], expected)
    raw = saved((RAMP + 32768).astype(np.uint16))
    np.testing.assert_array_equal(decode(raw, Decoding(8, 16, window=(100, 151), offset=-32768))[0], expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_orientation_turns_the_pixels_and_the_size(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = GREY.resize((320, 160), Image.Resampling.NEAREST).transpose(Image.Transpose.ROTATE_90)
    pixels, size = decode(saved(large, kind, exif=exif), SAME)
    assert size == (320, 160)
    assert np.abs(pixels[0] - RAMP).max() <= 6


def test_padding_keeps_the_shape_and_boxes_follow():
    padded = Decoding(16, 16, "pad")
    pixels, size = decode(saved(GREY), padded)
    np.testing.assert_array_equal(pixels[0], np.pad(RAMP, ((4, 4), (0, 0))))
    scale, shift = padded.placement(np.array([size]))
    assert (np.array([0, 0, 16, 8]) * scale + shift).tolist() == [[0, 0.25, 1, 0.75]]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"", "empty"),
        (b"id,age", "not a PNG"),
        (saved(GREY, "TIFF", save_all=True, append_images=[GREY]), "2 frames"),
        (dicom(np.stack([RAMP] * 3)), "3 frames"),
        (saved(Image.new("1", (10_001, 10_000))), "limit of 100,000,000"),
    ],
    ids=["empty", "text", "TIFF frames", "DICOM frames", "too large"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_what_cannot_be_one_image_gets_its_cause(raw, message):
    with pytest.raises(ValueError, match=message):
        decode(raw, SAME)


def test_real_dicom_files(real_data):
    def pixels(name):
        return decode((real_data / "dicom" / f"{name}.dcm").read_bytes(), Decoding(64, 64))[0][0]

    np.testing.assert_array_equal(pixels("RG3_UNCR"), pixels("RG3_J2KR"))
    for name in ("693_UNCR", "CT_small", "MR2_J2KR", "explicit_VR-UN", "RG1_J2KI"):
        assert pixels(name).std() > 15
    chest = pixels("RG1_J2KI")
    assert chest[40:50, 30:36].mean() > chest[20:30, 16:24].mean()  # the heart is whiter than the lung
    with pytest.raises(ValueError, match="2 frames"):
        pixels("eCT_Supplemental")
