"""Chains that read several volumes, and chains whose result has another shape than the input."""

import tracemalloc

import numpy as np
import pytest
import tifffile
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage as scipy

import volfilter

FLAT_FIELD = "calc '(v - dark) / (flat - dark)'"


@pytest.fixture
def fields(stack):
    random = np.random.default_rng(2)
    flat = random.integers(6000, 9000, stack.shape[1:], dtype=np.uint16)
    return {"flat": flat, "dark": random.uniform(90, 110, flat.shape).astype("f4")}


def test_one_image_serves_every_slice(stack, fields, tmp_path):
    expected = (stack - fields["dark"]) / (fields["flat"] - fields["dark"])
    result = volfilter.run(FLAT_FIELD, stack, volumes=fields, slab_depth=5)
    assert_allclose(result, expected, rtol=1e-6, strict=True)
    tifffile.imwrite(tmp_path / "flat.tif", fields["flat"])
    mixed = {"flat": tmp_path / "flat.tif", "dark": np.asfortranarray(fields["dark"])}
    assert_array_equal(volfilter.run(FLAT_FIELD, stack, volumes=mixed), result)
    with pytest.raises(OSError, match="never overwritten"):
        volfilter.run(FLAT_FIELD, stack, mixed["flat"], volumes=mixed, force=True)


def test_volumes_serve_channels_and_time_points(stack):
    series = np.stack([stack + 7 * it for it in range(6)]).reshape(2, 3, *stack.shape)
    for other in (series // 3, series[1] // 2, series[1, :, :1] // 2, stack // 2):
        result = volfilter.run("calc v-other", series, volumes={"other": other}, axes="tczyx")
        assert_array_equal(result, series.astype("f4") - other)
    last = xarray.DataArray(np.moveaxis(series[0], 0, -1), dims=list("zyxc"))
    result = volfilter.run("calc v-it", series, volumes={"it": last}, axes="tczyx", channel=2)
    assert_array_equal(result, series[:, 2] - series[0, 2])
    with pytest.raises(ValueError, match="2 channels and 1 time point"):
        volfilter.run("calc v-other", series, volumes={"other": series[:, 0]}, axes="tczyx")
    with pytest.raises(ValueError, match="has the shape"):
        volfilter.run("calc v-other", series, volumes={"other": series.swapaxes(0, 1)})


def test_mistakes_are_named(stack, fields):
    with pytest.raises(ValueError, match="dark"):
        volfilter.run(FLAT_FIELD, stack, volumes={"flat": fields["flat"]})
    with pytest.raises(ValueError, match="the volume flat is 20.24.1 voxels, but must be 24.20.12"):
        volfilter.run(FLAT_FIELD, stack, volumes=fields | {"flat": fields["flat"].T})
    for name in ("v", "input", "x", "two words"):
        with pytest.raises(ValueError, match="name"):
            volfilter.run("calc v+1", stack, volumes={name: stack})
    with pytest.raises(TypeError, match="volumes="):
        volfilter.run(FLAT_FIELD, stack, volumes=[stack])


def test_a_volume_is_not_copied_and_may_be_the_output():
    stack = np.random.default_rng(3).random((32, 128, 128), "f4")
    other, out = stack[::-1], np.empty_like(stack)
    tracemalloc.start()
    volfilter.run("calc v+other", stack, out, volumes={"other": other})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes // 4
    assert_array_equal(out, stack + other)
    expected = stack + out[::-1]
    volfilter.run("calc v+other", stack, out, volumes={"other": out[::-1]}, slab_depth=2)
    assert_array_equal(out, expected)


def test_the_types_of_calc(stack, fields):
    brighter = volfilter.run("calc 'v > flat / 2'", stack, volumes={"flat": fields["flat"]})
    assert_array_equal(brighter, stack > fields["flat"] / 2, strict=True)
    assert_array_equal(volfilter.run("calc input", stack), stack, strict=True)
    empty = volfilter.run(FLAT_FIELD, stack[:0], volumes=fields)
    assert (empty.shape, empty.dtype) == (stack[:0].shape, np.float32)


def test_resample(stack):
    twice = volfilter.run("resample --factor 2,1,3 --by nearest", stack)
    assert_array_equal(twice, stack.repeat(3, 0).repeat(2, 2), strict=True)
    floats = stack.astype("f4")
    expected = scipy.zoom(floats, (0.5, 2, 1.5), order=1, mode="nearest", grid_mode=True)
    along_y_and_x = volfilter.run("resample --factor 1.5,2,1", floats)
    assert along_y_and_x.shape == (12, 40, 36)
    assert_allclose(along_y_and_x.reshape(6, 2, 40, 36).mean(1), expected, rtol=1e-4, atol=0.01)
    image = volfilter.run("resample --factor 2 --by nearest", stack[0])
    assert image.shape[-2:] == (40, 48)
    assert (image == stack[0].repeat(2, 0).repeat(2, 1)).all()


@pytest.mark.parametrize("axis", range(3))
def test_project(stack, axis):
    along = f"project --axis {'zyx'[axis]}"
    assert_array_equal(volfilter.run(along, stack), stack.max(axis, keepdims=True), strict=True)
    mean = volfilter.run(along + " --by mean", stack)
    assert_allclose(mean, stack.mean(axis, "f4", keepdims=True), rtol=1e-6, strict=True)


def test_a_projection_along_time_keeps_its_axis(stack):
    series = np.stack([np.roll(stack, it) for it in range(6)])
    result = volfilter.run("project --axis t", series, axes="tzyx")
    assert_array_equal(result, series.max(0, keepdims=True), strict=True)
    series = series.reshape(2, 3, *stack.shape)
    result = volfilter.run("project --axis t", series, axes="ctzyx")
    assert_array_equal(result, series.max(1, keepdims=True), strict=True)
    result = volfilter.run("project --axis t", series, axes="tczyx", channel=[2, 0])
    assert_array_equal(result, series[:, [2, 0]].max(0, keepdims=True), strict=True)


def test_a_masked_array_keeps_its_mask_on_the_new_grid(stack):
    masked = np.ma.masked_greater(stack, 4000)
    masked[:, 3, 4] = np.ma.masked
    projected, expected = volfilter.run("project", masked), masked.max(0, keepdims=True)
    assert_array_equal(projected.mask, expected.mask)
    assert_array_equal(projected.filled(0), expected.filled(0))
    twice = volfilter.run("resample --factor 2,1,1 --by nearest", masked)
    assert_array_equal(twice.mask, masked.mask.repeat(2, 2))
    assert_array_equal(twice.filled(0), masked.filled(0).repeat(2, 2))


def test_hidden_voxels_are_not_blended_into_the_others(stack):
    masked = np.ma.masked_greater(np.where(stack % 3 == 0, 5000, 10).astype("f4"), 100)
    assert_allclose(volfilter.run("resample --factor 0.5", masked).compressed(), 10, rtol=1e-5)


def test_a_volume_of_bools_is_a_mask(stack):
    volumes = {"k": stack % 2 == 0, "w": stack // 2}
    assert_array_equal(volfilter.run("calc k", stack, volumes=volumes), volumes["k"], strict=True)
    share = volfilter.run("calc k | mean", stack, volumes=volumes)
    assert_array_equal(share, volfilter.run("mean", volumes["k"]), strict=True)
    mixed = volfilter.run("calc w --mask k", stack, volumes=volumes)
    assert_array_equal(mixed, np.where(volumes["k"], volumes["w"], stack), strict=True)
