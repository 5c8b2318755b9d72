//! See [`odw_fuzz::frames`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    odw_fuzz::frames(text);
});
