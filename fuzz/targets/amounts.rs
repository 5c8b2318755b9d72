//! See [`odw_fuzz::amounts`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| _ = odw_fuzz::amounts(text));
