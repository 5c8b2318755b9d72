//! See [`odw_fuzz::documents`].

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    odw_fuzz::documents(text);
});
