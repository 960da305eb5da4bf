fn main() {
    // Not libcuda.so.1: NVRTC looks for that name, and crashes on anything but the real driver.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so");
    // Callers open and close the library to see whether it exists, which must not lose its state.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
