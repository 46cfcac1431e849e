"""However an array lies in memory, it gives what its contiguous copy gives."""

import numpy as np
import pytest
from scipy import ndimage as scipy

import volfilter
from volfilter import ndimage

TYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
# Lopsided, so that any swapped or reversed axis shows.
CHAINS = [
    "median --size 2,3,4",
    "gaussian --sigma 0.5,1,2 --border wrap",
    "dilate --footprint [[[1,1,0],[0,1,0]],[[0,0,0],[1,0,0]]] | mean --size 4,1,2",
]
FILL = 0xA5


def scattered(rng, values, may_broadcast=True):
    """An array of random layout with these values, or some of them broadcast, and its memory."""
    dtype = values.dtype.newbyteorder("S" if rng.random() < 0.25 else "=")
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    steps = rng.choice([1, 1, 1, -1, 2, -3], values.ndim)
    margins = rng.integers(0, 2, values.ndim)
    lengths = np.array(values.shape) * abs(steps) + margins
    # A gap after each voxel, as in a structured array, and an odd start both break the alignment.
    gap, start = rng.choice([0, 0, 0, 1]), rng.choice([0, 0, 1, 3])
    cell = np.dtype({"names": ["v"], "formats": [dtype], "itemsize": dtype.itemsize + gap})
    memory = np.full(start + lengths.prod() * cell.itemsize, FILL, np.uint8)
    array = memory[start:].view(cell)["v"].reshape(lengths[order]).transpose(np.argsort(order))
    array = array[tuple(slice(it, None) for it in margins)]
    array = array[tuple(slice(None, None, it) for it in steps)]
    array[...] = values
    if may_broadcast and rng.random() < 0.25:
        array = np.broadcast_to(
            array[(slice(None),) * rng.integers(values.ndim) + (slice(1),)], array.shape
        )
    return array, memory


def noise(rng, shape, dtype):
    return (rng.random(shape) < 0.5 if dtype == "bool" else rng.random(shape) * 100).astype(dtype)


def plain(array):
    return np.array(array, array.dtype.newbyteorder("="), order="C")


@pytest.mark.filterwarnings("ignore::volfilter.Note")
@pytest.mark.parametrize("seed", range(240))
def test_input_mask_and_out(seed):
    rng = np.random.default_rng(seed)
    rank = rng.choice([1, 2, 3, 3, 3, 4, 5])
    shape = (*rng.integers(1, 4, 2), *rng.integers(1, 37, 3))[-rank:]
    chain, options = rng.choice(CHAINS), {"slab_depth": rng.choice([None, 1, 5])}
    input, _ = scattered(rng, noise(rng, shape, TYPES[seed % len(TYPES)]))
    mask = None
    if rng.random() < 0.5:
        mask, _ = scattered(rng, noise(rng, shape[-3:], "bool").astype(rng.choice(TYPES)))
        if not mask.any():
            with pytest.raises(ValueError, match="the mask is empty"):
                volfilter.run(chain, input, mask=mask)
            mask = None
    out, memory = scattered(rng, np.zeros(shape, rng.choice(TYPES)), may_broadcast=False)
    before, untouched = plain(input), memory.copy()

    expected = volfilter.run(chain, before, plain(out), mask=None if mask is None else plain(mask))
    assert volfilter.run(chain, input, out, mask=mask, **options) is out
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(input, before)
    out[...] = 0
    np.testing.assert_array_equal(memory, untouched)


@pytest.mark.parametrize("seed", range(60))
def test_ndimage_equals_scipy_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(3, 20, rng.integers(1, 5))
    axes = np.sort(rng.permutation(len(shape))[: rng.integers(1, 4)])
    size = rng.integers(1, 5, len(axes))
    input, _ = scattered(rng, noise(rng, shape, rng.choice(["u1", "i2", "i8", "f4", "f8"])))
    expected = scipy.median_filter(plain(input), size, axes=axes)
    out, _ = scattered(rng, np.zeros_like(expected), may_broadcast=False)
    assert ndimage.median_filter(input, size, output=out, axes=axes) is out
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("border", ["reflect", "wrap"])
@pytest.mark.parametrize(
    "ends",
    [
        lambda cube: (cube, cube),
        lambda cube: (cube, cube[::-1]),
        lambda cube: (cube.T, cube),
        lambda cube: (cube[:-3], cube[3:]),
        lambda cube: (cube[3:], cube[:-3]),
    ],
)
def test_out_may_overlap_the_input(ends, border):
    chain = f"median --size 3,4,5 --border {border}"
    input, out = ends(noise(np.random.default_rng(0), (24, 24, 24), "u2"))
    expected = volfilter.run(chain, input.copy())
    assert volfilter.run(chain, input, out, slab_depth=1) is out
    np.testing.assert_array_equal(out, expected)


def test_planes_that_are_copied_in_several_runs():
    stack = noise(np.random.default_rng(0), (6, 333, 500), "f4")
    out = np.zeros_like(stack)
    volfilter.run("max --size 1,3,1", stack[::-2], out[1::2])
    np.testing.assert_array_equal(out[1::2], scipy.maximum_filter1d(stack[::-2], 3, axis=1))
    assert not out[::2].any()


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_a_fill_is_truncated_in_either_byte_order(dtype):
    assert (
        ndimage.minimum_filter(np.full((4, 4), 9, dtype), 3, mode="constant", cval=2.7)[0, 0] == 2
    )


def test_out_may_be_the_mask(stack):
    mask = stack % 2
    expected = volfilter.run("median --border wrap", stack, mask=mask)
    volfilter.run("median --border wrap", stack, mask, mask=mask, slab_depth=1)
    np.testing.assert_array_equal(mask, expected)


def test_an_input_that_is_also_out_survives_a_failure(stack):
    floats = stack.astype("f4")
    floats[-1, -1, -1] = np.nan
    before = floats.copy()
    with pytest.raises(ValueError, match="NaN"):
        volfilter.run("median --nan error", floats, floats, slab_depth=1)
    np.testing.assert_array_equal(floats, before)


def test_an_out_that_cannot_hold_the_result_is_refused(stack):
    writable_broadcast = np.lib.stride_tricks.as_strided(stack[0].copy(), stack.shape, (0, 48, 2))
    for out, cause in [
        (np.broadcast_to(stack[0], stack.shape), "broadcast"),
        (writable_broadcast, "broadcast"),
        (np.frombuffer(stack.tobytes(), stack.dtype).reshape(stack.shape), "read-only"),
        (stack.T.copy(), r"out has the shape \(24, 20, 12\), but the result has \(12, 20, 24\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            volfilter.run("median", stack, out)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(5, 9, 7, 70), (3, 2, 150, 5), (2, 4, 5, 6, 37)])
def test_a_series_with_time_as_its_last_axis(dtype, shape):
    series = noise(np.random.default_rng(0), shape, dtype)
    size = (1, 3, 2, 3, 1)[-len(shape) :]
    for view in (series, series[..., ::-1], series[..., 1:, :, :, 1:]):
        expected = scipy.median_filter(view, size)
        assert np.array_equal(ndimage.median_filter(view, size), expected)
        out = np.zeros_like(view)[..., ::-1]
        assert np.array_equal(ndimage.median_filter(view, size, output=out), expected)


@pytest.mark.filterwarnings("ignore::volfilter.Note")
@pytest.mark.parametrize("memory", [None, "1M"])
def test_levels_and_crops_of_such_a_series(memory):
    series = noise(np.random.default_rng(1), (12, 20, 30, 40), "f4")
    first = plain(np.moveaxis(series, -1, 0))
    for chain, more in [("mean | threshold --above otsu", {}), ("mean", {"crop": "2:9,:,3:"})]:
        found = volfilter.run(chain, series, axes="zyxt", memory=memory, **more)
        expected = volfilter.run(chain, first, axes="tzyx", **more)
        assert np.array_equal(np.moveaxis(found, -1, 0), expected)
