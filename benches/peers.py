"""How each other tool computes a case. A tool that cannot gives None."""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from cases import PERCENTILE, Array, Case

Call = Callable[[], Any] | None
WHOLE = 1 << 30


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    # Gives the call to time, on data that `load` has put where the tool wants it.
    prepare: Callable[[Case, Any, int], Call]
    fetch: Callable[[Any], Array] = np.asarray
    load: Callable[[Array], Any] = np.array
    wait: Callable[[], Any] = lambda: None
    # The one cube that it gets, if its time does not follow the voxels or each shape is compiled.
    side: Callable[[Case], int] | None = None


def module(name: str) -> Any:
    return importlib.import_module(name)


def ndimage_call(ndimage: Any, to_tool: Any, case: Case, data: Array) -> Call:
    is_dense = case.is_ball or case.name in ("median", "percentile", "convolve")
    cells = case.footprint().size
    # At 31³ SciPy wants 7 GB for its offsets, and CuPy's median 120 kB for each thread.
    if (
        is_dense
        and cells > 15**3
        and (to_tool is np.asarray or case.name != "min" and case.name != "mean")
    ):
        return None
    window = {"footprint": to_tool(case.footprint())} if case.is_ball else {"size": case.size}
    match case.name:
        case "median":
            return partial(ndimage.median_filter, data, **window)
        case "percentile":
            return partial(ndimage.percentile_filter, data, PERCENTILE, **window)
        case "min":
            return partial(ndimage.minimum_filter, data, **window)
        case "mean" if case.is_ball:
            weights = (case.footprint() / case.footprint().sum()).astype(np.float32)
            return partial(ndimage.correlate, data, to_tool(weights), output=np.float32)
        case "mean":
            return partial(ndimage.uniform_filter, data, case.size, output=np.float32)
        case "gaussian":
            return partial(ndimage.gaussian_filter, data, case.numbers, output=np.float32)
    return partial(ndimage.convolve, data, to_tool(case.kernel()), output=np.float32)


def scipy_ndimage(case: Case, data: Array, _threads: int) -> Call:
    return ndimage_call(module("scipy.ndimage"), np.asarray, case, data)


def scipy_fft(case: Case, data: Array, threads: int) -> Call:
    def call() -> Any:
        with module("scipy.fft").set_workers(threads):
            floats = data.astype(np.float32, copy=False)
            return module("scipy.signal").fftconvolve(floats, kernel, mode="same")

    kernel = case.kernel()
    return call if case.name == "convolve" else None


def diplib(case: Case, data: Array, threads: int) -> Call:
    dip = module("diplib")
    dip.SetNumberOfThreads(threads)
    image, size = dip.Image(data, None), list(reversed(case.size))
    window = [dip.Image(case.footprint(), None)] if case.is_ball else [size, "rectangular"]
    match case.name:
        case "median":
            return partial(dip.MedianFilter, image, dip.Kernel(*window))
        case "percentile":
            rank = int(case.footprint().sum()) * PERCENTILE // 100
            return partial(dip.RankFilter, image, dip.SE(*window), rank + 1)
        case "min":
            return partial(dip.Erosion, image, dip.SE(*window))
        case "mean":
            return partial(dip.Uniform, image, dip.Kernel(*window))
        case "gaussian":
            sigmas = [float(sigma) for sigma in reversed(case.numbers)]
            return partial(dip.Gauss, image, sigmas, method="FIR", truncation=4)
    return partial(dip.Convolution, image, dip.Image(case.kernel(), None))


def itk_inputs(case: Case, data: Array, threads: int) -> tuple[Any, Any, list[int]]:
    itk = module("SimpleITK")
    itk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    return itk, itk.GetImageFromArray(data), [width // 2 for width in reversed(case.size)]


def simpleitk(case: Case, data: Array, threads: int) -> Call:
    if case.is_ball:  # Its ball holds other voxels.
        return None
    floats = data.astype(np.float32) if case.name in ("convolve", "gaussian") else data
    itk, image, radius = itk_inputs(case, floats, threads)
    match case.name:
        case "median":
            return partial(itk.Median, image, radius)
        case "min":
            return partial(itk.GrayscaleErode, image, radius, itk.sitkBox)
        case "mean":
            return partial(itk.BoxMean, image, radius)
        case "gaussian" if 0 not in case.numbers:
            return partial(itk.SmoothingRecursiveGaussian, image, float(case.numbers[0]))
        case "convolve" if max(case.size) <= 5:
            return partial(itk.Convolution, image, itk.GetImageFromArray(case.kernel()))
        case "convolve":
            return partial(itk.FFTConvolution, image, itk.GetImageFromArray(case.kernel()))
    return None


def simpleitk_rank(case: Case, data: Array, threads: int) -> Call:
    if case.name != "median" or case.is_ball:
        return None
    itk, image, radius = itk_inputs(case, data, threads)
    return partial(itk.Rank, image, 0.5, radius)


def scikit_image(case: Case, data: Array, _threads: int) -> Call:
    if case.name != "median" or data.dtype == np.float32:
        return None
    return partial(module("skimage.filters.rank").median, data, case.footprint())


def cupy_ndimage(case: Case, data: Array, _threads: int) -> Call:
    return ndimage_call(module("cupyx.scipy.ndimage"), module("cupy").asarray, case, data)


def cupy_fft(case: Case, data: Array, _threads: int) -> Call:
    if case.name != "convolve":
        return None
    cupy, signal = module("cupy"), module("cupyx.scipy.signal")
    kernel = cupy.asarray(case.kernel())
    return lambda: signal.fftconvolve(data.astype("float32", copy=False), kernel, mode="same")


def httomolibgpu(case: Case, data: Array, _threads: int) -> Call:
    is_cube = len(set(case.size)) == 1 and not case.is_ball
    if case.name != "median" or not is_cube or case.size[0] > 13 or data.dtype == np.uint8:
        return None
    # Its top level imports a reconstruction suite and a profiler, which the median never uses.
    if "httomolibgpu" not in sys.modules:
        spec = importlib.util.find_spec("httomolibgpu")
        assert spec is not None
        sys.modules["httomolibgpu"] = importlib.util.module_from_spec(spec)
        sys.modules.setdefault("nvtx", types.ModuleType("nvtx"))
    median = module("httomolibgpu.misc.corr").median_filter
    return partial(median, data, case.size[0])


@cache
def clesperanto_on_gpu() -> Any:
    cle = module("pyclesperanto")
    cle.select_device(0, "gpu")
    cle.wait_for_kernel_to_finish(True)
    return cle


def clesperanto(case: Case, image: Any, _threads: int) -> Call:
    # Its median holds at most 1000 voxels, and its direct convolution takes minutes at 31³.
    if case.name == "percentile" or (case.name in ("median", "convolve") and max(case.size) > 9):
        return None
    cle = clesperanto_on_gpu()
    if case.name == "gaussian":
        z, y, x = case.numbers
        return partial(cle.gaussian_blur, image, sigma_x=x, sigma_y=y, sigma_z=z)
    if case.name == "convolve":
        return partial(cle.convolve, image, cle.push(np.flip(case.kernel()).copy()))
    z, y, x = (width // 2 for width in case.size)
    call = {"median": cle.median, "min": cle.minimum_filter, "mean": cle.mean_filter}[case.name]
    shape = "sphere" if case.is_ball else "box"
    return partial(call, image, radius_x=x, radius_y=y, radius_z=z, connectivity=shape)


def clesperanto_side(case: Case) -> int:
    return 64 if case.name == "median" and case.footprint().sum() > 27 else WHOLE


def from_itk(image: Any) -> Array:
    return np.asarray(module("SimpleITK").GetArrayFromImage(image))


def to_clesperanto(data: Array) -> Any:
    return clesperanto_on_gpu().push(np.array(data))


def to_cupy(data: Array) -> Any:
    return module("cupy").asarray(np.ascontiguousarray(data))


def from_cupy(array: Any) -> Array:
    return np.asarray(array.get())


def wait_for_cupy() -> None:
    module("cupy").cuda.Device().synchronize()


PEERS = {
    "cpu": (
        Peer("SciPy", "scipy", scipy_ndimage),
        Peer("SciPy FFT", "scipy", scipy_fft, side=lambda _: WHOLE),
        Peer("DIPlib", "diplib", diplib),
        Peer("SimpleITK", "SimpleITK", simpleitk, from_itk),
        Peer("SimpleITK Rank", "SimpleITK", simpleitk_rank, from_itk),
        Peer("scikit-image", "skimage", scikit_image),
    ),
    "gpu": (
        Peer("CuPy", "cupy", cupy_ndimage, from_cupy, to_cupy, wait_for_cupy),
        Peer("CuPy FFT", "cupy", cupy_fft, from_cupy, to_cupy, wait_for_cupy, lambda _: WHOLE),
        Peer("httomolibgpu", "httomolibgpu", httomolibgpu, from_cupy, to_cupy, wait_for_cupy),
        Peer(
            "pyclesperanto",
            "pyclesperanto",
            clesperanto,
            load=to_clesperanto,
            side=clesperanto_side,
        ),
    ),
}
