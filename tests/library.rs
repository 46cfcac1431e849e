//! The library, as another crate uses it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndarray::{Array3, s};
use volfilter::{
    BinBy, Device, Error, Filter, Input, Observer, Options, Output, Region, Result, Runner,
    SampleType, Sink, Source, Window, filter_array, filter_file,
};

fn noise(dim: (usize, usize, usize)) -> Array3<u16> {
    let mut rng = fastrand::Rng::with_seed(3);
    Array3::from_shape_simple_fn(dim, || rng.u16(..))
}

fn on_cpu() -> Options {
    let mut options = Options::default();
    options.device = Device::Cpu;
    options
}

fn median() -> Filter {
    Filter::median(Window::size([3, 3, 3]))
}

/// Volume `v` is the array plus `v`.
struct Computed<'a>(&'a Array3<u16>);

impl Source for Computed<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let [x, y, z] = region.clone();
        let pairs = bytemuck::cast_slice_mut(into).iter_mut().zip(self.0.slice(s![z, y, x]));
        pairs.for_each(|(to, from): (&mut u16, _)| *to = from.saturating_add(volume as u16));
        Ok(())
    }
}

struct Collected<'a>(&'a mut Vec<Array3<u16>>);

impl Sink for Collected<'_> {
    fn start(&mut self, [x, y, z]: [usize; 3], volumes: usize, sample: SampleType) -> Result<()> {
        assert_eq!(sample, SampleType::U16);
        *self.0 = vec![Array3::zeros((z, y, x)); volumes];
        Ok(())
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        let [x, y, z] = region.clone();
        let pairs =
            self.0[volume].slice_mut(s![z, y, x]).into_iter().zip(bytemuck::cast_slice(voxels));
        pairs.for_each(|(to, from)| *to = *from);
        Ok(())
    }
}

#[test]
fn a_runner_streams_from_and_to_the_callers_own_types() {
    let (array, mut options) = (noise((6, 900, 130)), on_cpu());
    options.memory = Some(700 << 10);
    let runner = Runner::new(&options).unwrap();
    for filter in [Filter::max(Window::size([3; 3])), Filter::bin([2, 3, 2], BinBy::Max)] {
        let mut volumes = Vec::new();
        let input = Input::from_source(Computed(&array), [130, 900, 6], 2, SampleType::U16);
        let output = Output::from_sink(Collected(&mut volumes), None);
        let report = runner.run(&filter, input, output, &options, &()).unwrap();
        assert!(!report.to_json().contains("\"band\": null"), "it ran in bands");
        let expected = filter_array(&filter, array.view(), &on_cpu()).unwrap();
        assert!(volumes == [expected.clone(), expected.mapv(|it| it.saturating_add(1))]);
    }
}

#[test]
fn one_channel_of_several_fits_an_array() {
    let (array, mut options) = (noise((3, 4, 5)), on_cpu());
    let (runner, mut output) = (Runner::new(&options).unwrap(), Array3::<u16>::zeros(array.dim()));
    let mut take = |channels: &[usize]| {
        options.channels = Some(channels.into());
        let input = Input::from_source(Computed(&array), [5, 4, 3], 2, SampleType::U16);
        runner.run(&Filter::default(), input, output.view_mut(), &options, &())
    };
    for wrong in [&[][..], &[1, 1], &[2]] {
        assert!(take(wrong).unwrap_err().to_string().contains("`channels`"));
    }
    take(&[1]).unwrap();
    assert_eq!(output, array.mapv(|it| it.saturating_add(1)));
}

#[test]
fn files_and_arrays_mix_as_input_output_and_mask() {
    let (folder, options) = (tempfile::tempdir().unwrap(), on_cpu());
    let (runner, path) = (Runner::new(&options).unwrap(), |name| folder.path().join(name));
    let array = noise((5, 6, 7));
    let mask = array.mapv(|value| value % 3 > 0);
    let copy =
        |input: Input, output: Output| runner.run(&Filter::default(), input, output, &options, &());
    copy(array.view().into(), Output::file(path("in.tif"))).unwrap();
    copy(mask.view().into(), Output::file(path("mask.nii"))).unwrap();
    filter_file(&median().mask(path("mask.nii")), path("in.tif"), path("out.nii"), &options)
        .unwrap();
    let mut expected = Array3::<u16>::zeros(array.dim());
    copy(Input::open(path("out.nii"), &options).unwrap(), expected.view_mut().into()).unwrap();
    assert_ne!(expected, filter_array(&median(), array.view(), &options).unwrap());

    let floats = mask.mapv(|inside| if inside { -0.5 } else { f32::NAN });
    for input in [
        Input::from(array.view()).masked(mask.view()),
        Input::open(path("in.tif"), &options).unwrap().masked(floats.view()),
    ] {
        assert_eq!((input.extent(), input.sample_type()), ([7, 6, 5], SampleType::U16));
        let mut output = Array3::<u16>::zeros(array.dim());
        runner.run(&median(), input, output.view_mut(), &options, &()).unwrap();
        assert_eq!(output, expected);
    }
    let wrong = Input::from(array.view()).masked(mask.t());
    let refusal = runner.run(&median(), wrong, expected.view_mut(), &options, &()).unwrap_err();
    assert!(refusal.to_string().contains("must be 7x6x5"), "{refusal}");
}

#[derive(Default)]
struct Progress {
    total: AtomicU64,
    done: AtomicU64,
    cancels: bool,
}

impl Observer for Progress {
    fn started(&self, voxels: u64) {
        self.total.store(voxels, Relaxed);
    }

    fn written(&self, voxels: u64) {
        self.done.fetch_add(voxels, Relaxed);
    }

    fn should_stop(&self) -> bool {
        self.cancels && self.done.load(Relaxed) > 0
    }
}

#[test]
fn an_observer_follows_and_cancels_a_job() {
    let (folder, array, mut options) = (tempfile::tempdir().unwrap(), noise((40, 6, 7)), on_cpu());
    options.slab_depth = Some(2);
    let runner = Runner::new(&options).unwrap();
    for cancels in [true, false] {
        let (progress, output) =
            (Progress { cancels, ..Progress::default() }, folder.path().join("out.nii"));
        let result = runner.run(&median(), array.view(), Output::file(output), &options, &progress);
        assert_eq!(matches!(result, Err(Error::Interrupted)), cancels);
        assert_eq!(progress.total.into_inner(), 40 * 6 * 7);
        assert_eq!(progress.done.into_inner(), if cancels { 2 } else { 40 } * 6 * 7);
        assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(!cancels));
    }
}

#[test]
fn errors_name_options_and_not_flags() {
    let (existing, mut options) =
        (tempfile::Builder::new().suffix(".nii").tempfile().unwrap(), on_cpu());
    let refusal = filter_file(&median(), "testdata/sample.tif", &existing, &options).unwrap_err();
    assert!(refusal.to_string().ends_with("use `overwrite` to replace it"), "{refusal}");
    assert!(matches!(refusal, Error::File { .. }));
    let refusal = Input::open("no --force.tif", &options).err().unwrap();
    assert!(refusal.to_string().starts_with("no --force.tif: "), "{refusal}");
    let spec = r#"{"stages": [{"filter": "medain"}]}"#;
    for refusal in [
        "medain".parse::<Filter>().err(),
        Filter::from_json(spec).err(),
        "1,2".parse::<volfilter::Lengths>().err(),
        "highest".parse::<volfilter::Level>().err(),
        filter_array(&median().fill(1.0), noise((3, 3, 3)).view(), &options).err(),
    ] {
        assert!(matches!(&refusal, Some(Error::Usage(it)) if !it.contains("--")), "{refusal:?}");
    }
    options.memory = Some(1);
    let refusal = filter_array(&median(), noise((3, 3, 3)).view(), &options).unwrap_err();
    assert!(refusal.to_string().contains("; raise `memory` to "), "{refusal}");
}

#[test]
fn notes_name_no_flag_and_leave_out_advice_for_the_command() {
    let (flat, options) = (noise((1, 6, 7)), on_cpu());
    let mut output = flat.clone();
    let runner = Runner::new(&options).unwrap();
    let report = runner.run(&median(), flat.view(), output.view_mut(), &options, &()).unwrap();
    let notes = report.notes().concat();
    assert!(notes.contains("`size` 5,5,1") && !notes.contains("--"), "{notes}");
}
