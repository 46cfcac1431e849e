//! Filters `ndarray` views, whatever their strides.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::{Array3, ArrayView3, ArrayViewMut3, Axis, s};
use rayon::prelude::*;

use crate::{
    backend::staging::copy_in_parallel,
    error::{Error, Result},
    job::{
        Input, Options, Output,
        chain::{Chain, Target},
        single::agreed_type,
    },
    spec::Filter,
    stream::Runner,
    volume::{Extent, Region, SampleType, Sink, Source},
};

/// The types that a voxel can have: integers of 8 to 64 bits, `f32` and `f64`.
pub trait Sample: sealed::Sample {}

mod sealed {
    pub trait Sample: super::Pod + Send + Sync {
        const TYPE: super::SampleType;
    }
}

macro_rules! samples {
    ($($type:ty: $name:ident),*) => {$(
        impl Sample for $type {}

        impl sealed::Sample for $type {
            const TYPE: SampleType = SampleType::$name;
        }
    )*};
}
samples!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64, f32: F32, f64: F64);

/// Filters an array that is indexed `[z, y, x]`, and gives one of the same type.
///
/// Of the options, only the device and the budgets apply. For another output type, as a
/// convolution of integers usually wants, use [`filter_array_into`].
///
/// ```
/// use ndarray::{Array3, array};
/// use volfilter::{Filter, Options, Window, filter_array};
///
/// let row: Array3<u16> = array![[[10, 21, 90, 40, 51]]];
/// let median = filter_array(&Filter::median(Window::size([5, 1, 1])), row.view(), &Options::default())?;
/// assert_eq!(median, array![[[21, 21, 40, 51, 51]]]);
/// # Ok::<(), volfilter::Error>(())
/// ```
///
/// # Errors
/// A filter that asks for another type than the output's is refused, and so is
/// [`Options::crop`].
pub fn filter_array<T: Sample>(
    filter: &Filter,
    input: ArrayView3<T>,
    options: &Options,
) -> Result<Array3<T>> {
    let [x, y, z] = output_extent::<T, T>(filter, input)?;
    let dim = (z, y, x);
    let zeros = bytemuck::zeroed_vec(dim.0 * dim.1 * dim.2);
    let mut output = Array3::from_shape_vec(dim, zeros).expect("the lengths agree");
    filter_array_into(filter, input, output.view_mut(), options)?;
    Ok(output)
}

/// As [`filter_array`], into an array of the right shape and of any type.
///
/// ```
/// use ndarray::{Array3, array};
/// use volfilter::{Filter, Options, Window, filter_array_into};
///
/// let row: Array3<u8> = array![[[1, 2, 6]]];
/// let mut mean = Array3::<f32>::zeros(row.dim());
/// filter_array_into(&Filter::mean(Window::size([2, 1, 1])), row.view(), mean.view_mut(), &Options::default())?;
/// assert_eq!(mean, array![[[1.0, 1.5, 4.0]]]);
/// # Ok::<(), volfilter::Error>(())
/// ```
///
/// # Errors
/// Those of [`filter_array`], and shapes that differ.
pub fn filter_array_into<T: Sample, U: Sample>(
    filter: &Filter,
    input: ArrayView3<T>,
    mut output: ArrayViewMut3<U>,
    options: &Options,
) -> Result<()> {
    if options.crop.is_some() {
        return Err(Error::Usage("a crop is for files; slice the result instead".into()));
    }
    if input.is_empty() && input.dim() == output.dim() {
        return output_extent::<T, U>(filter, input).map(drop);
    }
    Runner::new(options)?.run(filter, input.view(), output.view_mut(), options, &()).map(drop)
}

/// Returns the extent of the result. An empty array keeps its own, once the filter is checked.
fn output_extent<T: Sample, U: Sample>(filter: &Filter, input: ArrayView3<T>) -> Result<Extent> {
    let sample = agreed_type(filter.output_type, Some(U::TYPE)).map_err(Error::worded)?;
    let (z, y, x) = input.dim();
    let to = Target::Written { sample, holds_scale: false };
    let extent = match input.is_empty() {
        true => filter.stages(&Default::default()).map(|_| [x, y, z]),
        false => {
            Chain::bind(filter, &Options::default(), input.into(), to).map(|it| it.grid().extent)
        }
    };
    extent.map_err(Error::worded)
}

impl<'a, T: Sample> From<ArrayView3<'a, T>> for Input<'a> {
    fn from(array: ArrayView3<'a, T>) -> Self {
        let (z, y, x) = array.dim();
        Self::from_source(ArraySource(array), [x, y, z], 1, T::TYPE)
    }
}

/// The voxels are read as u8, with 1 for true.
impl<'a> From<ArrayView3<'a, bool>> for Input<'a> {
    fn from(array: ArrayView3<'a, bool>) -> Self {
        // SAFETY: a bool is one valid byte, and the view keeps its lifetime and stays read-only.
        unsafe { array.raw_view().cast::<u8>().deref_into_view::<'a>() }.into()
    }
}

impl<'a, T: Sample> From<ArrayViewMut3<'a, T>> for Output<'a> {
    fn from(array: ArrayViewMut3<'a, T>) -> Self {
        Self::from_sink(ArraySink(array), Some(T::TYPE))
    }
}

struct ArraySource<'a, T>(ArrayView3<'a, T>);

impl<T: Sample> Source for ArraySource<'_, T> {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        self.0.as_slice().filter(|_| volume == 0).map(cast_slice)
    }

    fn read(&mut self, _volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let [x, y, z] = region.clone();
        let from = self.0.slice(s![z, y, x]);
        copy(
            from,
            ArrayViewMut3::from_shape(from.dim(), cast_slice_mut(into))
                .expect("the buffer holds the region"),
        );
        Ok(())
    }
}

struct ArraySink<'a, T>(ArrayViewMut3<'a, T>);

impl<T: Sample> Sink for ArraySink<'_, T> {
    fn in_memory(&mut self, volume: usize) -> Option<&mut [u8]> {
        self.0.as_slice_mut().filter(|_| volume == 0).map(cast_slice_mut)
    }

    fn start(&mut self, [x, y, z]: Extent, volumes: usize, _: SampleType) -> Result<()> {
        if (volumes, self.0.dim()) == (1, (z, y, x)) {
            return Ok(());
        }
        let several = if volumes > 1 { format!("{volumes} volumes of ") } else { String::new() };
        let (shape, given) = (self.0.shape(), [z, y, x]);
        Err(Error::usage(format!(
            "the output's shape is {shape:?}, but the filter gives {several}{given:?}"
        )))
    }

    fn write(&mut self, _volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        let [x, y, z] = region.clone();
        let to = self.0.slice_mut(s![z, y, x]);
        copy(
            ArrayView3::from_shape(to.dim(), cast_slice(voxels)).expect("the region's voxels"),
            to,
        );
        Ok(())
    }
}

fn copy<T: Sample>(from: ArrayView3<T>, mut to: ArrayViewMut3<T>) {
    // `as_slice` succeeds only in C order, so both slices have their voxels in the same order.
    if let (Some(from), Some(to)) = (from.as_slice(), to.as_slice_mut()) {
        return copy_in_parallel(cast_slice(from), cast_slice_mut(to));
    }
    let planes: Vec<_> = to.axis_iter_mut(Axis(0)).zip(from.axis_iter(Axis(0))).collect();
    planes.into_par_iter().for_each(|(mut to, from)| to.assign(&from));
}

#[cfg(test)]
mod tests {
    use ndarray::ShapeBuilder;

    use super::*;
    use crate::Window;

    #[test]
    fn any_strides_give_the_answer_of_a_contiguous_copy() {
        let filter = Filter::median(Window::size([3, 4, 5]));
        let options = Options { slab_depth: Some(3), ..Options::default() };
        let mut rng = fastrand::Rng::with_seed(5);
        let array = Array3::from_shape_simple_fn((11, 13, 17), || rng.u16(..));
        let fortran = Array3::from_shape_fn(array.dim().f(), |at| array[at]);
        let row = array.slice(s![..1, ..1, ..]);
        for view in [
            array.t(),
            array.view().permuted_axes([1, 0, 2]),
            array.slice(s![1..;2, 2..9, ..;3]),
            array.slice(s![..;-1, .., ..;-1]),
            fortran.view(),
            row.broadcast((4, 5, 17)).unwrap(),
        ] {
            let copy = Array3::from_shape_fn(view.dim(), |at| view[at]);
            let expected = filter_array(&filter, copy.view(), &options).unwrap();
            assert_ne!(expected, copy);
            assert_eq!(filter_array(&filter, view, &options).unwrap(), expected);

            let mut strided = Array3::<u16>::zeros(view.dim().f());
            filter_array_into(&filter, view, strided.slice_mut(s![.., ..;-1, ..]), &options)
                .unwrap();
            assert_eq!(strided.slice(s![.., ..;-1, ..]), expected);
        }
    }

    #[test]
    fn an_expression_on_contiguous_arrays_equals_one_on_strided_ones() {
        let (options, mut rng) = (
            Options { device: crate::Device::Cpu, ..Options::default() },
            fastrand::Rng::with_seed(6),
        );
        let runner = Runner::new(&options).unwrap();
        let scan = Array3::from_shape_simple_fn((9, 5, 7), || rng.u16(..));
        let flat = Array3::from_shape_simple_fn((1, 5, 7), || 1.0 + rng.f32());
        let expected = Array3::from_shape_fn((4, 5, 7), |(z, y, x)| {
            f32::from(scan[(z + 2, y, x)]) / flat[(0, y, x)] + (z + 2) as f32
        });
        let options = Options { crop: Some([0..7, 0..5, 2..6]), ..options };
        for is_strided in [false, true] {
            let mut output = Array3::<f32>::zeros((4, 5, 7).set_f(is_strided));
            let input = Input::from(scan.view()).with("flat", flat.view());
            let report =
                runner.run(&Filter::calc("v / flat + z"), input, output.view_mut(), &options, &());
            let report: serde_json::Value =
                serde_json::from_str(&report.unwrap().to_json()).unwrap();
            assert_eq!(report["seconds"]["write"] != 0.0, is_strided);
            assert_eq!(output, expected);
        }
    }

    #[test]
    fn contiguous_volumes_images_and_signals_give_the_voxels_of_staged_ones() {
        let options = Options { device: crate::Device::Cpu, ..Options::default() };
        let (runner, mut rng) = (Runner::new(&options).unwrap(), fastrand::Rng::with_seed(7));
        for (shape, chains) in [((70, 9, 11), 6), ((1, 1100, 1000), 3), ((1, 1, 1_100_000), 3)] {
            let input = Array3::from_shape_simple_fn(shape, || rng.u16(..));
            // Two copies of an image are a volume, which is not cut into bands.
            let tall = Array3::from_shape_fn((2 * shape.0, shape.1, shape.2), |(z, y, x)| {
                input[(z % shape.0, y, x)]
            });
            for chain in &[
                "median --size 3,3,1",
                "gaussian --sigma 1,2,0 --border constant | max --size 4,1,1",
                "calc 'v / 2 + x - y'",
                "median --size 3 --border shrink | mean --size 1,2,21",
                "min --size 1,2,5 --border wrap",
                "threshold --above 9000 | close --size 5",
            ][..chains]
            {
                let filter: Filter = chain.parse().unwrap();
                let run = |input: ArrayView3<u16>, is_staged: bool| {
                    let mut output = Array3::<f32>::zeros(input.dim().set_f(is_staged));
                    runner.run(&filter, input, output.view_mut(), &options, &()).unwrap();
                    output
                };
                let expected = run(if shape.0 == 1 { tall.view() } else { input.view() }, true);
                let expected = expected.slice(s![..shape.0, .., ..]);
                assert!(run(input.view(), false) == expected, "{chain} of {shape:?}");
            }
        }
    }

    #[test]
    fn a_wrong_shape_or_type_is_refused_and_an_empty_array_is_not() {
        let (filter, options) = (Filter::median(Window::size([3; 3])), Options::default());
        let input = Array3::<u8>::zeros((2, 3, 4));
        let mut other = Array3::<u8>::zeros((2, 4, 3));
        assert!(matches!(
            filter_array_into(&filter, input.view(), other.view_mut(), &options),
            Err(Error::Usage(_))
        ));
        let as_float = filter.clone().output_type(SampleType::F32);
        assert!(matches!(filter_array(&as_float, input.view(), &options), Err(Error::Usage(_))));
        assert_eq!(
            filter_array(&filter, Array3::<u8>::zeros((0, 3, 4)).view(), &options).unwrap().dim(),
            (0, 3, 4)
        );
    }
}
