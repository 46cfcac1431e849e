//! The fields of an MRC header, and then all that follows its labels.

#![no_main]

const FIELD_BYTES: usize = 224;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((fields, rest)) = data.split_at_checked(FIELD_BYTES) {
        volfilter_fuzz::round_trip(&[fields, &[b' '; 1024 - FIELD_BYTES], rest].concat());
    }
});
