//! Fuzzes the readers of edge lists, vertex tables and JSON features.
#![no_main]

libfuzzer_sys::fuzz_target!(init: sunstar_fuzz::prepare("tables"), |input: &[u8]| sunstar_fuzz::run(input));
