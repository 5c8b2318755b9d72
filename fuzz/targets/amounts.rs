//! See [`odw_fuzz::amounts`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    odw_fuzz::amounts(text);
});
