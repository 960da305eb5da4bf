//! Fuzzes the readers of pickles, `.npy`, CSR matrices and archives.
#![no_main]

libfuzzer_sys::fuzz_target!(init: sunstar_fuzz::prepare("arrays"), |input: &[u8]| sunstar_fuzz::run(input));
