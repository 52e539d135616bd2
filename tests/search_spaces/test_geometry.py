import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.geometry import Geometry, Inputs

sides = st.integers(1, 4)


@given(st.sampled_from(["views", "volume"]), sides, sides, sides, sides)
def test_tiles_are_stacked_along_the_height_and_come_back(kind, channels, height, width, tiles):
    geometry = Geometry(kind, channels, height, width, tiles)
    examples = np.random.default_rng(0).random((3, *geometry.shape))
    stacked = geometry.stacked(examples)
    np.testing.assert_array_equal(stacked, np.concatenate(list(examples.swapaxes(0, 1)), axis=2))
    assert stacked.shape[1:] == geometry.stacked_shape
    np.testing.assert_array_equal(geometry.unstacked(stacked), examples)
    np.testing.assert_array_equal(geometry.unstacked(torch.tensor(stacked)), examples)


def test_cases_with_more_views_than_the_studys_keep_their_rows():
    study, other = Geometry("views", 1, 2, 2, tiles=2), Geometry("views", 1, 2, 2, tiles=4)
    cases = np.random.default_rng(0).random((3, *other.shape))
    np.testing.assert_array_equal(study.unstacked(other.stacked(cases)), cases)


def test_an_image_of_one_pixel_is_no_vector():
    assert not Geometry("image", 3, 1, 1).is_vector


def test_the_parts_of_inputs_stay_apart():
    inputs = Inputs.of(np.arange(8).reshape(4, 2), pixel_length=np.full((4, 1), 0.5))
    again = Inputs.from_arrays(Inputs.concatenate([inputs[:1], inputs[1:]]).to_arrays("test_"), "test_")
    assert [part.shape for part in again.parts] == [(4, 2), (4, 0), (4, 1)]
    np.testing.assert_array_equal(again.joined()[3], [6, 7, 0.5])
