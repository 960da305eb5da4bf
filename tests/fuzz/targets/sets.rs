//! Fuzzes the readers of Matrix Market, TU, OGB and triples.
#![no_main]

libfuzzer_sys::fuzz_target!(init: sunstar_fuzz::prepare("sets"), |input: &[u8]| sunstar_fuzz::run(input));
