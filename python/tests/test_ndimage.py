"""`volfilter.ndimage` against SciPy on generated calls, and where it differs on purpose."""

import inspect

import numpy as np
import pytest
from scipy import ndimage as scipy

import volfilter
from volfilter import ndimage

MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]
# The functions that never hand a call to SciPy. test_drop_in.py has the others.
FILTERS = [it for it in ndimage.__all__ if not hasattr(getattr(ndimage, it), "__wrapped__")]


def arguments(rng, name, rank):
    names = inspect.signature(getattr(ndimage, name)).parameters
    axes = None if rank < 4 and rng.random() < 0.5 else rng.permutation(rank)[: rng.integers(1, 4)]
    count = rank if axes is None else len(axes)
    given = {"axes": axes, "mode": rng.choice(MODES), "cval": rng.choice([0, 7])}
    is_separable = "weights" not in names and name.split("_")[0] not in (
        "median",
        "rank",
        "percentile",
    )
    if "origin" in names:
        size = rng.integers(1, 5, count)
        # SciPy lays a grid along the axes in their order, and its origins as they are listed.
        grid = rng.random(size)
        grid.flat[rng.integers(grid.size)] = 1
        given["origin"] = [rng.choice([0, rng.integers(it) - it // 2]) for it in size]
        if "weights" in names:
            given["weights"] = grid
        elif "footprint" in names and rng.random() < 0.5:
            given["footprint"], is_separable = grid > 0.4, False
        elif "structure" in names and rng.random() < 0.5:
            given["structure"], is_separable = np.full(size, rng.choice([0, 1, 2.5])), False
        else:
            given["size"] = size
        if not is_separable and axes is not None:
            axes.sort()
    if "sigma" in names:
        count_of_sigmas = rank if "gradient" in name else count
        sigmas = rng.choice([0, 0.8, 1.3, 2], count_of_sigmas)
        sigmas[3:] = 0
        given |= {"sigma": sigmas, "truncate": rng.choice([2.5, 4])}
        if rng.random() < 0.3:
            given["radius"] = rng.integers(0, 5, count if "order" in names else rank)
    if "order" in names and rng.random() < 0.6:
        given["order"] = rng.integers(0, 5, count)
    if is_separable and rng.random() < 0.4:
        given["mode"] = list(rng.choice(MODES, count))
    extra = {"rank": rng.choice([0, -1]), "percentile": rng.uniform(-100, 100)}
    if "rank" in names and np.sum(given.get("footprint", np.prod(size))) > 2:
        extra["rank"] = rng.choice([0, 1, -1, -2])
    return given | {name: value for name, value in extra.items() if name in names}


@pytest.mark.parametrize("name", FILTERS)
def test_generated_calls_equal_scipy(name):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        input = rng.random(rng.integers(5, 9, rng.integers(1, 5))) * 10
        given = arguments(rng, name, input.ndim)
        if input.ndim == 1 and "footprint" in given:
            # In one dimension, SciPy's rank filters ignore the holes of a footprint.
            as_2d = {"footprint": given["footprint"][None], "origin": [0, *given["origin"]]}
            expected = getattr(scipy, name)(input[None], **given | as_2d | {"axes": None})[0]
        else:
            expected = getattr(scipy, name)(input, **given)
        result = getattr(ndimage, name)(input, **given)
        np.testing.assert_allclose(result, expected, 0, 1e-11, err_msg=str(given), strict=True)


@pytest.mark.filterwarnings("ignore:.*clipped")
@pytest.mark.parametrize("name", FILTERS)
def test_integers_get_scipys_float_result_rounded_and_saturated(name):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        limits = np.iinfo(rng.choice(["u1", "i1", "u2", "i4"]))
        input = rng.integers(0, 128, rng.integers(5, 9, rng.integers(1, 4)), limits.dtype)
        given = arguments(rng, name, input.ndim)
        expected = getattr(scipy, name)(input.astype(float), **given).clip(limits.min, limits.max)
        result = getattr(ndimage, name)(input, **given)
        assert result.dtype == input.dtype
        np.testing.assert_allclose(result, expected, 0, 0.501, err_msg=str(given))


@pytest.mark.parametrize("name", ndimage.__all__)
def test_signatures_are_scipys(name):
    ours, theirs = (
        [(it.name, it.kind, it.default) for it in inspect.signature(function).parameters.values()]
        for function in (getattr(ndimage, name), getattr(scipy, name))
    )
    if theirs[-1][0] == "kwargs":
        ours, theirs = ours[:-2], theirs[:-1]
    assert ours == theirs


def test_integers_are_rounded_once_and_saturate():
    row = np.array([0, 1, 1, 200], np.uint8)
    assert ndimage.uniform_filter(row, 3).tolist() == [0, 1, 67, 134]
    with pytest.warns(volfilter.Note, match="clipped 2 voxels"):
        assert ndimage.laplace(row).tolist() == [1, 0, 199, 0]
    assert ndimage.laplace(row, np.int16).tolist() == [1, -1, 199, -199]


def test_nan_is_left_out_of_ranks_and_averages():
    row = np.array([1, np.nan, 3, 8])
    assert ndimage.median_filter(row, 3).tolist() == [1, 3, 8, 8]
    assert ndimage.uniform_filter(row, 3).tolist() == pytest.approx([1, 2, 5.5, 19 / 3])
    assert np.isnan(ndimage.convolve(row, [1, 1, 1])).tolist() == [True, True, True, False]


def test_a_cval_need_not_fit_the_inputs_type():
    row = np.array([4, 6, 9], np.uint8)
    constant = {"size": 3, "mode": "constant"}
    assert ndimage.minimum_filter(row, cval=np.inf, **constant).tolist() == [4, 4, 6]
    assert ndimage.minimum_filter(row, output=float, cval=-0.5, **constant).tolist() == [
        -0.5,
        4,
        -0.5,
    ]
    assert ndimage.uniform_filter(row, cval=-3.0, **constant).tolist() == [2, 6, 4]
    assert ndimage.uniform_filter(row, cval=np.nan, **constant).tolist() == [5, 6, 8]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_a_cval_may_be_the_greatest_integer(dtype):
    for cval in (np.iinfo(dtype).max, np.inf):
        result = ndimage.minimum_filter(np.array([4, 6, 9], dtype), 3, mode="constant", cval=cval)
        assert result.tolist() == [4, 4, 6]


def test_a_scalar_stays_as_it_is():
    for function in (ndimage.median_filter, ndimage.maximum_filter, ndimage.gaussian_filter):
        np.testing.assert_array_equal(function(np.float32(7), 3), np.float32(7), strict=True)


def test_bools_stay_bools(stack):
    flags = stack > 2500
    for name in ("median_filter", "grey_closing", "white_tophat", "black_tophat"):
        expected = getattr(scipy, name)(flags, 2, mode="constant", cval=1)
        result = getattr(ndimage, name)(flags, 2, mode="constant", cval=1)
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ndimage.gaussian_filter(np.ones(5, complex), 1),
        lambda: ndimage.convolve(np.ones(5), [1j]),
        lambda: ndimage.convolve(np.ones(5), [np.nan]),
        lambda: ndimage.grey_erosion(np.ones(5), structure=[0, 1, 0]),
        lambda: ndimage.median_filter(np.ones((3,) * 4), 3),
        lambda: ndimage.median_filter(np.ones((3,) * 3), 100_000),
        lambda: ndimage.gaussian_filter(np.ones(5), 300),
    ],
)
def test_what_it_cannot_do_is_not_implemented(call):
    with pytest.raises(NotImplementedError):
        call()


def test_other_names_are_scipys():
    assert ndimage.zoom is scipy.zoom
    assert not hasattr(ndimage, "no_such_filter")


def test_weights_that_cancel_leave_no_trace_of_an_offset():
    signal = (np.random.default_rng(0).random(1000) + 1e6).astype("f4")
    for name, more in [("gaussian_filter1d", (3, -1, 1)), ("correlate1d", ([0.1, -0.2, 0.1],))]:
        found, expected = (getattr(it, name)(signal, *more) for it in (ndimage, scipy))
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, atol=1e-6)
