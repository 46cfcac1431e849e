//! OME-XML, or any other description.

#![no_main]

libfuzzer_sys::fuzz_target!(|description: &[u8]| {
    volfilter_fuzz::round_trip(&volfilter_fuzz::described_tiff(description, &[]));
});
