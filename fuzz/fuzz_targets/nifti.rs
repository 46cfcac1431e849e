//! Whole NIfTI and MRC files, gzipped or not.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if !file.starts_with(b"II") && !file.starts_with(b"MM") {
        volfilter_fuzz::round_trip(file);
    }
});
