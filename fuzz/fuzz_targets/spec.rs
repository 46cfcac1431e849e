//! A chain of filters in words or in JSON.

#![no_main]

use volfilter::internal::{ChainDraft, OPS};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Building would open the kernel, footprint and mask files that the text names.
    if let Ok(draft) = ChainDraft::from_text(OPS, text, "".as_ref())
        && draft.files().is_empty()
    {
        let _ = draft.build();
    }
});
