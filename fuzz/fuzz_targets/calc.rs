//! An expression, from its text to its result on a few voxels.

#![no_main]

use volfilter::{Device, Error, Filter, Options, SampleType, filter_array};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let volume = ndarray::array![[[0.0_f32, -1.5], [f32::NAN, 3e38]]];
    let mut options = Options::default();
    (options.device, options.threads) = (Device::Cpu, Some(1));
    let filter = Filter::calc(text).output_type(SampleType::F32);
    let result = filter_array(&filter, volume.view(), &options);
    assert!(matches!(result, Ok(_) | Err(Error::Usage(_))), "{result:?}");
});
