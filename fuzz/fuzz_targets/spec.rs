//! A chain of filters in words or in JSON.

#![no_main]

use volfilter::internal::Recipe;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Building would open the kernel, footprint and mask files that the text names.
    if let Ok(recipe) = Recipe::from_text(text, "".as_ref())
        && recipe.files().is_empty()
    {
        let _ = recipe.build();
    }
});
