//! Finds NVIDIA's libraries before cudarc looks for them, since it panics when one is missing.

use crate::base::{Error, Result};
use libloading::Library;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub(super) fn driver() -> Result<()> {
    static FOUND: OnceLock<bool> = OnceLock::new();
    let found = FOUND.get_or_init(|| on_loader_path("cuda") || on_loader_path("nvcuda"));
    found.then_some(()).ok_or_else(|| {
        Error::device("there is no NVIDIA driver here (libcuda was not found)")
            .help("install the driver for your GPU, or use the CPU")
    })
}

pub(super) fn nvrtc() -> Result<()> {
    static FOUND: OnceLock<bool> = OnceLock::new();
    let found =
        FOUND.get_or_init(|| find("nvrtc", "nvrtc-builtins", std::env::var_os("SUNSTAR_NVRTC_DIR").map(Into::into)));
    found.then_some(()).ok_or_else(|| {
        Error::device("NVRTC, which compiles CUDA kernels, was not found").help(
            "`pip install nvidia-cuda-nvrtc` in the active Python environment, or set CUDA_PATH or SUNSTAR_NVRTC_DIR",
        )
    })
}

pub(super) fn cublas() -> Result<()> {
    static FOUND: OnceLock<bool> = OnceLock::new();
    let found = FOUND.get_or_init(|| find("cublas", "cublasLt", None));
    found.then_some(()).ok_or_else(|| {
        Error::device("cuBLAS was not found")
            .help("`pip install nvidia-cublas` in the active Python environment, or set CUDA_PATH")
    })
}

/// Loads a library for good. cudarc asks for it by name, and so gets the copy that is loaded.
fn find(name: &str, companion: &str, chosen: Option<PathBuf>) -> bool {
    let from = |folder: &Path| {
        ["13", "12"].into_iter().any(|major| {
            let path = folder.join(format!("lib{name}.so.{major}"));
            // It opens its companion by name too, and a wheel's folder is not on the loader's path.
            let prefix = format!("lib{companion}.so.{major}");
            let companions = entries(folder)
                .filter(|file| file.file_name().is_some_and(|file| file.to_string_lossy().starts_with(&prefix)));
            path.is_file() && {
                companions.for_each(|file| _ = load(&file));
                load(&path)
            }
        })
    };
    chosen.is_some_and(|folder| from(&folder)) || on_loader_path(name) || folders().iter().any(|folder| from(folder))
}

/// Where toolkits, conda packages and NVIDIA's wheels put their libraries.
fn folders() -> Vec<PathBuf> {
    let variables = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let python = which::which("python3").ok().and_then(|python| Some(python.parent()?.parent()?.to_owned()));
    let usual = [
        python,
        dirs::home_dir().map(|home| home.join(".local")),
        Some("/usr/local".into()),
        Some("/usr/local/cuda".into()),
    ];
    let mut folders = Vec::new();
    for prefix in variables.chain(usual.into_iter().flatten()) {
        let pythons = entries(&prefix.join("lib"))
            .filter(|folder| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python")));
        let packages =
            pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|all| python.join(all).join("nvidia")));
        folders.extend(packages.flat_map(|nvidia| entries(&nvidia)).map(|wheel| wheel.join("lib")));
        folders.extend(["lib64", "lib"].map(|folder| prefix.join(folder)));
    }
    folders
}

/// A folder's entries, the latest version first.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().rev()
}

fn on_loader_path(name: &str) -> bool {
    cudarc::get_lib_name_candidates(name).iter().any(|file| load(Path::new(file)))
}

fn load(path: &Path) -> bool {
    // SAFETY: these are NVIDIA's libraries, from places that the user controls, and they are never unloaded.
    unsafe { Library::new(path) }.map(std::mem::forget).is_ok()
}
