"""Pixels against the formulas of DICOM's PS3.3, written out here one value at a time, and deep formats."""

import io
import math

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from study.data.images.decoding import Decoding, decode
from tests.support.image_files import saved

SEEDS = st.integers(0, 2**16)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def table(first, bits, entries):
    found = pydicom.Dataset()
    found.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    found.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return found


def file_of(values, bits, photometric="MONOCHROME2", change=lambda header: None, **tags):
    header = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    header.set_pixel_data(values, photometric, bits)
    header.update(tags)
    change(header)
    header.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def shown(raw, window=None):
    return decode(raw, Decoding(16, 16, window=window))[0].squeeze().astype(float)


def assert_near(found, expected):
    assert np.abs(found - np.asarray(expected, float)).max() <= 0.51


def stored_values(seed, bits, signed):
    low = -(2 ** (bits - 1)) * signed
    return np.random.default_rng(seed).integers(low, low + 2**bits, (16, 16)).astype(np.int16 if signed else np.uint16)


def standard_window(x, c, w, function):
    """C.11.2.1.2.1, C.11.2.1.3.2 and C.11.2.1.3.1."""
    if function == "SIGMOID":
        return 255 / (1 + math.exp(min(-4 * (x - c) / w, 500)))
    if function == "LINEAR_EXACT":
        return 0 if x <= c - w / 2 else 255 if x > c + w / 2 else ((x - c) / w + 0.5) * 255
    if x <= c - 0.5 - (w - 1) / 2:
        return 0
    return 255 if x > c - 0.5 + (w - 1) / 2 else ((x - (c - 0.5)) / (w - 1) + 0.5) * 255


@given(
    SEEDS,
    st.sampled_from([10, 12, 16]),
    st.booleans(),
    st.sampled_from([1, 0.5, -2]),
    st.integers(-2000, 2000),
    st.floats(0.002, 1),
    st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
    st.booleans(),
    st.booleans(),
)
def test_rescale_window_and_inversion(seed, bits, signed, slope, intercept, share, function, inverted, enhanced):
    stored = stored_values(seed, bits, signed)
    values = stored.astype(float) * slope + intercept
    centre, width = round(values[0, 0]), 2 + round(share * 2**bits)
    rescale = {"RescaleSlope": slope, "RescaleIntercept": intercept}
    window = {"WindowCenter": centre, "WindowWidth": width, "VOILUTFunction": function}
    groups = item(PixelValueTransformationSequence=[item(**rescale)], FrameVOILUTSequence=[item(**window)])
    tags = {"SharedFunctionalGroupsSequence": [groups]} if enhanced else rescale | window
    expected = np.vectorize(standard_window, otypes=[float])(values, centre, width, function)
    raw = file_of(stored, bits, "MONOCHROME1" if inverted else "MONOCHROME2", **tags)
    assert_near(shown(raw), 255 - expected if inverted else expected)


@given(
    SEEDS, st.booleans(), st.sampled_from([(8, 8), (12, 12), (16, 12), (16, 16)]), st.integers(2, 4096), st.booleans()
)
def test_a_voi_table_maps_to_its_own_depth_and_holds_its_ends(seed, signed, depths, size, enhanced):
    stored, (declared, used), first = stored_values(seed, 12, signed), depths, -700 if signed else 300
    entries = np.random.default_rng(seed).integers(0, 2**used, size)
    entries[-1] = 2**used - 1
    tags = {"VOILUTSequence": [table(first, declared, entries)]}
    if enhanced:
        tags = {"PerFrameFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**tags)])]}
    expected = [[entries[min(max(int(x) - first, 0), size - 1)] * 255 / (2**used - 1) for x in row] for row in stored]
    assert_near(shown(file_of(stored, 12, **tags)), expected)


@given(SEEDS, st.booleans())
def test_a_modality_table_comes_before_the_window(seed, signed):
    stored, first = stored_values(seed, 10, signed), -512 * signed
    entries = np.random.default_rng(seed).integers(0, 4096, 1024)
    raw = file_of(stored, 10, ModalityLUTSequence=[table(first, 16, entries)], WindowCenter=2000, WindowWidth=1000)
    assert_near(
        shown(raw), np.vectorize(standard_window, otypes=[float])(entries[stored - first], 2000, 1000, "LINEAR")
    )


RAMP = np.arange(256).reshape(16, 16)


def test_padding_is_black_and_sets_no_range():
    values = (RAMP * 4).astype(np.int16)
    values[5, 5] = -2000
    raw = file_of(values, 16, change=lambda header: header.add_new("PixelPaddingValue", "SS", -2000))
    assert_near(shown(raw), np.where(values < 0, 0, RAMP))


def test_empty_tags_count_as_absent_and_bits_above_the_stored_ones_are_ignored():
    def overlay(header):
        header.PixelData = (RAMP * 16 | 0x8000 * (RAMP % 2)).astype("<u2").tobytes()

    empty = dict.fromkeys(("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth"))
    assert_near(shown(file_of((RAMP * 16).astype(np.uint16), 12, change=overlay, **empty)), RAMP)


@pytest.mark.parametrize(("name", "kind"), [("FloatPixelData", "<f4"), ("DoubleFloatPixelData", "<f8")])
def test_float_pixels(name, kind):
    def to_floats(header):
        del header.PixelData, header.BitsStored, header.HighBit, header.PixelRepresentation
        header.update({name: (RAMP / 1000 - 0.1).astype(kind).tobytes(), "BitsAllocated": 8 * int(kind[2])})

    assert_near(shown(file_of(RAMP.astype(np.uint16), 12, change=to_floats)), RAMP)


@pytest.mark.parametrize(
    ("syntax", "encode", "error"),
    [
        (uid.JPEGExtended12Bit, lambda x: imagecodecs.jpeg8_encode(x, level=100, bitspersample=12), 1),
        (uid.JPEGLosslessSV1, lambda x: imagecodecs.jpeg8_encode(x, lossless=True, predictor=1, bitspersample=12), 0),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0),
        (uid.JPEG2000Lossless, lambda x: imagecodecs.jpeg2k_encode(x, codecformat="j2k", bitspersample=12), 0),
        (uid.HTJ2KLossless, lambda x: imagecodecs.htj2k_encode(x, reversible=True), 0),
    ],
    ids=lambda each: getattr(each, "keyword", ""),
)
def test_compressed_files(syntax, encode, error):
    values = (RAMP * 16).astype(np.uint16)

    def compress(header):
        header.PixelData = pydicom.encaps.encapsulate([bytes(encode(values))])
        header["PixelData"].is_undefined_length, header["PixelData"].VR = True, "OB"
        header.file_meta.TransferSyntaxUID = syntax

    assert np.abs(shown(file_of(values, 12, change=compress), (0, 4080)) - RAMP).max() <= error


@given(
    SEEDS,
    st.sampled_from(["i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]),
    st.sampled_from("<>"),
    st.sampled_from([None, "lzw", "zlib"]),
    st.booleans(),
)
def test_every_depth_and_sign_of_tiff_keeps_its_values_until_the_window(seed, kind, order, compression, colour):
    low = {"i1": -120, "u2": 40_000, "i2": -30_000, "u4": 2**32 - 999, "i4": -(2**31) + 9}.get(kind, -100)
    values = (low + np.random.default_rng(seed).integers(0, 240, (16, 16, 3) if colour else (16, 16))).astype(kind)
    tifffile.imwrite(
        buffer := io.BytesIO(),
        values,
        byteorder=order,
        compression=compression,
        photometric="rgb" if colour else "minisblack",
    )
    expected = np.clip((values.astype(float) - (low + 20)) * 255 / 200, 0, 255)
    assert_near(shown(buffer.getvalue(), (low + 20, low + 220)), np.moveaxis(expected, 2, 0) if colour else expected)


def test_a_window_on_16_bit_colour_comes_before_the_cut_to_8_bits():
    colours = np.stack([RAMP, 255 - RAMP, RAMP.T])
    raw = imagecodecs.png_encode(np.ascontiguousarray(np.moveaxis(1000 + colours, 0, 2), np.uint16))
    assert_near(shown(raw, (1000, 1255)), colours)


def test_black_strokes_on_transparency_stay_visible():
    drawing = np.zeros((16, 16, 4), np.uint8)
    drawing[..., 3] = 255 * np.eye(16)
    assert_near(shown(saved(drawing)), 255 - 255 * np.eye(16))
