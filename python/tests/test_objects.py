"""`volfilter.objects`, and the filters on objects through `run`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage as scipy

import volfilter


@pytest.fixture
def mask():
    return scipy.gaussian_filter(np.random.default_rng(4).normal(size=(12, 30, 40)), 1.5) > 0.08


def test_labels_and_distances_are_scipys(mask):
    assert_array_equal(volfilter.run("label", mask), scipy.label(mask)[0])
    assert volfilter.run("fill-holes | keep --largest 1", mask).dtype == bool
    found = volfilter.run("distance", mask, voxel_size="1,2,3um", type="f64")
    assert_allclose(found, scipy.distance_transform_edt(mask, (3, 2, 1)), 1e-14)


def test_a_table_has_an_array_for_each_column(mask):
    glow = np.random.default_rng(5).random(mask.shape, "f4")
    table = volfilter.objects("label", mask, volumes={"glow": glow}, voxel_size="2um")
    labels, count = scipy.label(mask)
    numbers = np.arange(1, count + 1)
    assert {column.shape for column in table.values()} == {(count,)}
    assert_array_equal(table["label"], numbers)
    assert_array_equal(table["volume"], 8 * np.bincount(labels.ravel())[1:])
    assert_allclose(table["glow_mean"], scipy.mean(glow, labels, numbers))
    assert set(table["unit"]) == {"um"} and table["voxels"].dtype == np.int64


def test_labels_keep_their_numbers_and_channels_their_rows():
    labels = np.zeros((2, 1, 2, 3), "u8")
    labels[1, 0, 0] = [2**64 - 1, 0, 2**64 - 1]
    table = volfilter.objects("convert", labels, values="labels")
    assert [table[it].tolist() for it in ("channel", "label", "voxels")] == [[1], [2**64 - 1], [2]]


def test_no_objects_give_empty_columns_and_intensities_an_error(mask):
    table = volfilter.objects("convert", np.zeros_like(mask))
    assert {column.shape for column in table.values()} == {(0,)}
    with pytest.raises(ValueError, match='values="labels"'):
        volfilter.objects("median", mask.astype("f4"))
