//! See [`odw_fuzz::documents`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| _ = odw_fuzz::documents(text));
