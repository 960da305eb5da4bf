//! Names this build after its source, since saved kernels fit only the runtime that they were made with.

use std::path::{Path, PathBuf};

/// All of it, so that nothing which comes to decide how a kernel is called can be left out.
const SOURCES: [&str; 2] = ["kernels", "src"];

fn main() -> std::io::Result<()> {
    let mut files = Vec::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        list(source.as_ref(), &mut files)?;
    }
    files.sort();
    // FNV-1a, which unlike the standard hasher is the same under every toolchain.
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for file in files {
        hash = std::fs::read(file)?
            .iter()
            .fold(hash, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }
    println!("cargo::rustc-env=SUNSTAR_BUILD={}+{hash:016x}", env!("CARGO_PKG_VERSION"));
    Ok(())
}

fn list(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if path.is_dir() {
        return path.read_dir()?.try_for_each(|entry| list(&entry?.path(), files));
    }
    // An editor's own files are no part of it.
    let is_source = path.extension().is_some_and(|end| ["rs", "c", "h", "cu", "cuh"].iter().any(|known| end == *known));
    files.extend((is_source && path.is_file()).then(|| path.to_owned()));
    Ok(())
}
