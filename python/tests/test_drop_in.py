"""The functions of `volfilter.ndimage` that give SciPy's result, or hand the call to SciPy."""

import copy
import inspect
import logging
import sys

import numpy as np
import pytest
from scipy import ndimage as scipy

from volfilter import ndimage

NAMES = [it for it in ndimage.__all__ if hasattr(getattr(ndimage, it), "__wrapped__")]
MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]
TYPES = ["?", "u1", "i1", "u2", ">i2", "i4", "u4", "i8", "u8", "f4", "f4", "f8", "f8"]
SEEDS = 200


def generated_input(rng, is_mask):
    shape = rng.integers(1, 10, rng.choice([1, 2, 2, 3, 3, 3, 4]))
    dtype = np.dtype(rng.choice(TYPES))
    values = rng.uniform(-100 * (dtype.kind in "if"), 100, shape)
    if is_mask or dtype.kind == "b":
        values *= rng.random(shape) < rng.choice([0.2, 0.5, 0.8, 0.95])
        values /= 100 if dtype.kind == "f" else 1
    input = values.astype(dtype)
    if rng.random() < 0.1 and dtype.kind != "b":
        rare = [np.nan, np.inf] if dtype.kind == "f" else [np.iinfo(dtype).max // 3]
        input.flat[rng.integers(input.size)] = rng.choice(rare)
    return [input, np.asfortranarray(input), input[::-1]][rng.integers(3)]


def generated_arguments(rng, name, input):
    def one_of(*values):
        return values[rng.integers(len(values))]

    names, rank = inspect.signature(getattr(ndimage, name)).parameters, input.ndim
    axes = one_of(None, None, tuple(map(int, rng.permutation(rank)[: rng.integers(1, 4)])))
    count = len(axes) if axes and "axes" in names else rank
    widths, dtype = (
        rng.integers(1, 5, count),
        one_of(np.dtype(rng.choice(TYPES).lstrip(">")), input.dtype),
    )
    cells = rng.random(widths) < one_of(0.6, 1)
    cells.flat[rng.integers(cells.size)] = True
    origins = [int(rng.integers(it) - it // 2) for it in widths]
    given = {
        "axes": axes,
        "axis": int(rng.integers(-rank, rank)),
        "output": one_of(None, None, dtype, np.zeros(input.shape, dtype, one_of("C", "F")), float),
        "mode": one_of(*MODES),
        "cval": one_of(0, 7, -2.5),
        "origin": one_of(0, origins[0] if "axis" in names else origins),
        "size": int(widths[0]) if "axis" in names else widths,
        "weights": one_of(rng.integers(-3, 4, widths[0]), rng.random(widths[0])),
        "sigma": rng.uniform(0.5, 2),
        "order": int(rng.integers(4)),
        "radius": one_of(None, 3),
        "structure": cells,
        "iterations": one_of(1, 1, 2, 3),
        "border_value": one_of(0, 1),
        # SciPy's faster way may crash on a structure that is larger than the input.
        "brute_force": min(input.shape) < 4,
        "mask": one_of(*[None] * 9, rng.random(input.shape) < 0.7),
        "sampling": one_of(None, 0.3, rng.uniform(0.1, 5, rank)),
    }
    if name in ("label", "binary_fill_holes") or rng.random() < 0.3:
        usual = scipy.generate_binary_structure(count, rng.integers(1, 4))
        given["structure"] = one_of(None, usual)
        given["origin"] = 0
    elif axes:
        # With axes in another order, SciPy may read outside its arrays.
        given["axes"] = tuple(sorted(axes))
    if name == "morphological_gradient":
        given |= {"structure": None} | one_of({}, {"size": None, "footprint": cells})
    if name in ("sobel", "prewitt"):
        given["mode"] = one_of(given["mode"], list(rng.choice(MODES, rank)))
    return {name: value for name, value in given.items() if name in names}


def outcome(function, input, given):
    """All that a call returns and writes, or the type of its error."""
    given = copy.deepcopy(given)
    try:
        returned = function(input, **given)
    except (RuntimeError, TypeError, ValueError) as error:
        return [type(error)]
    output = given.get("output")
    parts = list(returned) if isinstance(returned, tuple) else [returned]
    return parts + ([output, returned is output] if isinstance(output, np.ndarray) else [])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
def test_generated_calls_equal_scipy(name, caplog):
    caplog.set_level(logging.INFO, "volfilter.ndimage")
    is_sum = name.startswith(("co", "gaussian", "uniform", "sobel", "prewitt"))
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        input = generated_input(rng, name.startswith(("binary", "label", "distance")))
        if name == "label":
            # SciPy's refuses the other byte order.
            input = input.astype(input.dtype.newbyteorder("="), copy=False)
        given, before = generated_arguments(rng, name, input), input.copy()
        ours, theirs = (outcome(getattr(it, name), input, given) for it in (ndimage, scipy))
        call = f"seed {seed}: {input.dtype} {input.shape} {given}"
        np.testing.assert_array_equal(input, before, call)
        for found, expected in zip(ours, theirs, strict=True):
            dtype = np.asarray(expected).dtype
            if dtype.kind == "f" and (is_sum or given.get("sampling") is not None):
                # The magnitudes of the weights add up to 32 at most, and a cval is at most 7.
                scale = 32 * np.abs(input[np.isfinite(input)] * 1.0).max(initial=7) * is_sum
                bound = 2 * np.finfo(dtype).eps
                np.testing.assert_allclose(
                    found, expected, bound, bound * scale, err_msg=call, strict=True
                )
            else:
                np.testing.assert_array_equal(found, expected, call, strict=True)
    assert len(caplog.records) < 0.6 * SEEDS, "too few of the calls ran in volfilter"


def script(ndimage, stack):
    """The calls of a usual segmentation."""
    floats, mask, cube = stack.astype("f4"), stack > 1500, np.ones((3, 3, 3))
    for name in ("binary_erosion", "binary_dilation", "binary_opening", "binary_closing"):
        yield getattr(ndimage, name)(mask)
        yield getattr(ndimage, name)(stack // 4000, cube, iterations=2)
    for flags in (mask, mask.T, mask[0], stack > 3800):
        yield from ndimage.label(flags)
        yield ndimage.binary_fill_holes(flags)
        yield ndimage.distance_transform_edt(flags)
    yield from ndimage.label(stack > 4500, cube)
    yield ndimage.binary_fill_holes(stack > 500, cube)
    yield ndimage.binary_fill_holes(mask, axes=(1, 2))
    yield ndimage.distance_transform_edt(mask, sampling=(2, 0.5, 0.5))
    for input in (stack, floats):
        yield ndimage.morphological_gradient(input, size=3)
        yield ndimage.sobel(input, 0)
        yield ndimage.prewitt(input)
        yield ndimage.correlate1d(input, [1, -2, 1])
        yield ndimage.convolve1d(input, [1, 2], 1)
        yield ndimage.minimum_filter1d(input, 5)
        yield ndimage.maximum_filter1d(input, 4, 0)
    yield ndimage.gaussian_filter1d(stack, 2, output=float).round(6)
    yield ndimage.uniform_filter1d(floats, 4, 0)


def test_common_calls_need_no_scipy(stack, monkeypatch):
    expected = list(script(scipy, stack))
    monkeypatch.setitem(sys.modules, "scipy.ndimage", None)
    for found, wanted in zip(script(ndimage, stack), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    with pytest.raises(NotImplementedError, match="asked for indices; install scipy"):
        ndimage.distance_transform_edt(stack, return_indices=True)


@pytest.mark.parametrize(
    ("name", "given", "reason"),
    [
        ("distance_transform_edt", {"return_indices": True}, "indices"),
        ("binary_erosion", {"iterations": -1}, "iterations is -1"),
        ("binary_dilation", {"mask": np.eye(60)}, "mask"),
        ("binary_fill_holes", {"structure": np.eye(3)}, "structure"),
        ("label", {"structure": np.eye(3)}, "structure"),
        ("label", {"output": np.int8}, "cannot hold"),
        ("morphological_gradient", {"structure": np.eye(3)}, "height"),
        ("gaussian_filter1d", {"sigma": 1}, "cast to uint8"),
        ("minimum_filter1d", {"size": 300}, "the limit is 255"),
    ],
)
def test_other_calls_go_to_scipy_and_the_log_says_why(name, given, reason, caplog):
    caplog.set_level(logging.INFO, "volfilter.ndimage")
    input = np.random.default_rng(0).integers(0, 2, (60, 60), "u1")
    np.testing.assert_equal(*(outcome(getattr(it, name), input, given) for it in (ndimage, scipy)))
    (message,) = caplog.messages
    assert message.startswith(name) and reason in message


def test_an_origin_outside_the_structure_is_an_error(stack):
    with pytest.raises(ValueError, match="origin of 2 lies outside"):
        ndimage.binary_dilation(stack, origin=2)


def test_the_output_may_be_the_input(stack):
    for name, input in [
        ("binary_opening", stack > 900),
        ("label", stack // 4000),
        ("sobel", stack * 1.0),
    ]:
        expected = getattr(scipy, name)(input)
        getattr(ndimage, name)(input, output=input)
        np.testing.assert_array_equal(input, expected[0] if name == "label" else expected)
