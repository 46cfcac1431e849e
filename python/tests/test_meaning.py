"""What an array says of itself: its values, the names of its axes, and its own mask."""

import dask.array
import nibabel
import numpy as np
import pytest
import xarray
import zarr
from scipy import ndimage as scipy

import volfilter


def equal(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def test_a_mask_is_of_bools_unless_a_value_or_a_type_is_given(stack):
    inside = stack > 2000
    equal(volfilter.run("threshold --above 2000", stack), inside)
    equal(volfilter.run("threshold --above 2000 | median", stack), scipy.median_filter(inside, 3))
    equal(volfilter.run("threshold --above 2000", stack, type="u8"), inside.astype("u1"))
    equal(volfilter.run("threshold --above 2000 --type u8", stack), inside.astype("u1"))
    for value in (1, 255):
        found = volfilter.run(f"threshold --above 2000 --value {value}", stack)
        equal(found, inside * np.uint8(value))
    assert volfilter.run("threshold --above 1", stack[:0]).dtype == bool


def test_bools_are_a_mask_and_values_says_what_other_arrays_are(stack, tmp_path):
    inside = stack > 2000
    fraction = scipy.uniform_filter(inside * 1.0)
    np.testing.assert_allclose(volfilter.run("mean", inside), fraction, atol=1e-6)
    assert volfilter.run("mean", inside, values="intensity").dtype == np.uint8
    equal(
        volfilter.run("max", inside * np.uint16(7), values="mask"), scipy.maximum_filter(inside, 3)
    )
    with pytest.raises(ValueError, match="mode"):
        volfilter.run("mean", stack, values="labels")
    path = volfilter.run("convert", inside, tmp_path / "mask.nii")
    assert volfilter.info(path)["values"] == "mask"
    equal(volfilter.run("convert", path), inside)


@pytest.mark.parametrize("axes", ["zcyx", "xyzt", "yxzc", "tcyx", "cxty"])
def test_axes_come_from_the_keyword_or_the_arrays_own_names(stack, axes):
    array = np.stack([stack, stack // 3], 1)[:6, :, :5, :7]
    size = [{"x": 5, "y": 3, "z": 3}.get(letter, 1) for letter in axes]
    chain = f"max --size 5,3,{3 if 'z' in axes else 1}"
    expected = scipy.maximum_filter(array, size)
    labelled = xarray.DataArray(array, dims=[{"t": "Time"}.get(it, it) for it in axes])
    stored = zarr.create_array({}, data=array, chunks=(4, 1, 3, 5), dimension_names=list(axes))
    equal(volfilter.run(chain, array, axes=axes), expected)
    equal(volfilter.run(chain, dask.array.from_array(array, 7), axes=axes), expected)
    for input in (labelled, stored):
        equal(volfilter.run(chain, input, slab_depth=2), expected)
        equal(volfilter.run(chain, input, np.empty_like(array)), expected)
    equal(volfilter.run(chain, stored, stored)[...], expected)


def test_a_mask_and_an_output_follow_their_names_or_the_inputs(stack):
    inside = stack % 3 > 0
    expected = volfilter.run("mean --size 5,3,1", stack, mask=inside)
    equal(volfilter.run("mean --size 5,3,1", stack.T, mask=inside.T, axes="xyz"), expected.T)
    mask, out = (xarray.DataArray(it.T.copy(), dims=list("xyz")) for it in (inside, stack))
    equal(volfilter.run("mean --size 5,3,1", stack, out, mask=mask), expected.T)


def test_named_time_points_and_channels_stay_apart(stack, tmp_path):
    array = np.stack([stack + it for it in range(6)]).reshape(2, 3, *stack.shape)
    path = volfilter.run("convert", array, tmp_path / "out.ome.tif", axes="tczyx")
    equal(volfilter.run("convert", path), array)
    equal(volfilter.run("convert", array, axes="tczyx", channel=1), array[:, 1])
    equal(volfilter.run("convert", array, axes="ctzyx", channel=[1, 0]), array[::-1])


def test_an_xarray_comes_back_with_the_coordinates_that_stay_true(stack):
    input = xarray.DataArray(stack, {"z": np.arange(12) / 2, "x": np.arange(24)}, list("zyx"))
    result = volfilter.run("bin --factor 2,2,1", input)
    assert (result.dims, list(result.coords)) == (input.dims, ["z"])
    equal(result.z, input.z.data)
    assert list(volfilter.run("resample --factor 1.01,1,1", input).coords) == ["z"]
    assert list(volfilter.run("project", input).coords) == ["x"]
    assert volfilter.run("min", input[:0]).dims == input.dims


def test_an_xarray_keeps_its_attributes_and_the_coordinates_of_the_chosen_part(stack):
    coords = {"c": ["dapi", "gfp"], "x": np.arange(24) / 4, "well": "B2"}
    coords["depth"] = (("z", "x"), stack[:, 0])
    input = xarray.DataArray([stack, stack // 2], coords, list("czyx"), "cells", {"units": "e"})
    for options, part in [
        ({}, input),
        ({"crop": "3:9,:,2:"}, input[:, 2:, :, 3:9]),
        ({"channel": [1, 0]}, input[::-1]),
        ({"channel": 1}, input[1]),
    ]:
        xarray.testing.assert_identical(volfilter.run("convert", input, **options), part)
    wells = input.expand_dims(plate=[7, 8])
    assert set(volfilter.run("convert", wells, channel=[3, 2, 1, 0]).coords) == {
        "x",
        "well",
        "depth",
    }


def test_an_image_of_nibabel_stands_for_its_file(stack, tmp_path):
    path, inside = tmp_path / "scan.nii.gz", tmp_path / "mask.nii"
    made = nibabel.Nifti1Image(stack.T / 7, np.diag([1, 2, 3, 1]), dtype="i2")
    nibabel.save(made, path)
    nibabel.save(nibabel.Nifti1Image(np.uint8(stack.T > 999), made.affine), inside)
    image, mask = nibabel.load(path), nibabel.load(inside)
    chain = "max --radius 3mm | calc 'v + other'"
    equal(
        volfilter.run(chain, image, mask=mask, volumes={"other": image}),
        volfilter.run(chain, path, mask=inside, volumes={"other": path}),
    )
    assert volfilter.stats(image) == volfilter.stats(path)
    equal(
        volfilter.run("max --size 5,3,1", mask.dataobj, axes="xyz").T,
        volfilter.run("max --size 5,3,1", inside),
    )
    image.header.set_zooms((2, 2, 2))
    for input, options in [
        (made, {}),
        (image, {}),
        (mask, {"axes": "xyz"}),
        (mask.dataobj, {}),
        (path, {"mask": made}),
    ]:
        with pytest.raises(ValueError, match='nibabel.*axes="xyz"'):
            volfilter.run("max", input, **options)


@pytest.mark.parametrize("shape", [(6, 8, 10), (2, 6, 8, 10)])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_what_a_masked_array_hides_is_left_out(shape, dtype):
    hidden = np.random.default_rng(0).random(shape) < 0.3
    hidden[..., :2, :2, :2] = True
    input = np.ma.masked_array(np.where(hidden, -9999, 10).astype(dtype), hidden)
    for mask in (None, np.ones(shape[-3:])):
        result = volfilter.run("mean", input, mask=mask)
        equal(result.mask, hidden)
        np.testing.assert_allclose(result.compressed(), 10, rtol=1e-6)
    equal(volfilter.run("min", input, crop="1:5,:,2:4").mask, hidden[..., 2:4, :, 1:5])
    blocks = hidden.reshape(*shape[:-3], 3, 2, 4, 2, 5, 2).all(axis=(-5, -3, -1))
    equal(volfilter.run("min | bin --factor 2 --by max", input).mask, blocks)
    assert {it["min"] for it in volfilter.stats(input)["channels"]} == {10}
    assert volfilter.objects("threshold --below 11", input)["voxels"].sum() == input.count()
