//! See [`odw_fuzz::evidence`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    odw_fuzz::evidence(text);
});
