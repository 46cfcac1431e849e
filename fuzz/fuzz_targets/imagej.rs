//! An ImageJ description, then a `|` and the binary extras.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(2, |&byte| byte == b'|');
    let description = [b"ImageJ=", parts.next().unwrap_or_default()].concat();
    let extras = parts.next().unwrap_or_default();
    volfilter_fuzz::round_trip(&volfilter_fuzz::described_tiff(&description, extras));
});
