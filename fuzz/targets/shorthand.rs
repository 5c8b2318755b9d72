//! See [`odw_fuzz::shorthand`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    odw_fuzz::shorthand(text);
});
