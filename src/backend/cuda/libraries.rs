//! Finds NVIDIA's libraries before cudarc looks for them, since it panics when one is missing.

use crate::base::{Error, Result};
use libloading::Library;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const MAJORS: [u32; 2] = [13, 12];

pub(super) const USE_CUDA_12: &str =
    "use CUDA 12's libraries: `pip install nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12`, and remove CUDA 13's";

pub(super) fn driver() -> Result<&'static Library> {
    static FOUND: OnceLock<Option<&Library>> = OnceLock::new();
    let found = FOUND.get_or_init(|| on_loader_path("cuda").or_else(|| on_loader_path("nvcuda")));
    found.ok_or_else(|| {
        Error::device("there is no NVIDIA driver here (libcuda was not found)")
            .help("install the driver for your GPU, or use the CPU")
    })
}

pub(super) fn nvrtc() -> Result<()> {
    static FOUND: OnceLock<Option<&Library>> = OnceLock::new();
    let found =
        FOUND.get_or_init(|| find("nvrtc", "nvrtc-builtins", std::env::var_os("SUNSTAR_NVRTC_DIR").map(Into::into)));
    with_function(*found, "nvrtcGetSupportedArchs").ok_or_else(|| {
        Error::device("NVRTC, which compiles CUDA kernels, was not found, or is too old").help(
            "`pip install nvidia-cuda-nvrtc` (`nvidia-cuda-nvrtc-cu12` with a driver for CUDA 12) in the active Python \
             environment, or set CUDA_PATH or SUNSTAR_NVRTC_DIR",
        )
    })
}

/// cuBLAS works only with the cuBLASLt of its own version, and a process has one of that name. So this takes the cuBLAS
/// that lies beside that one.
pub(super) fn cublas() -> Result<&'static Library> {
    static FOUND: OnceLock<Option<&Library>> = OnceLock::new();
    let beside = |major| {
        load(&folder_of(load(format!("libcublasLt.so.{major}").as_ref())?)?.join(format!("libcublas.so.{major}")))
    };
    let found = FOUND.get_or_init(|| MAJORS.into_iter().find_map(beside).or_else(|| find("cublas", "cublasLt", None)));
    let help = "`pip install nvidia-cublas` (`nvidia-cublas-cu12` with a driver for CUDA 12) in the active Python \
                environment, or set CUDA_PATH";
    let library = found.ok_or_else(|| Error::device("cuBLAS was not found").help(help))?;
    match ["cublasGetProperty", "cublasLtGetProperty"].map(|function| version(library, function)) {
        [Some(own), Some(lt)] if own != lt => Err(Error::device(format!("cuBLAS {own} has found cuBLASLt {lt}"))
            .help("the two must come from one folder: look for another copy on LD_LIBRARY_PATH")),
        _ => Ok(library),
    }
}

/// Such as `13.0.2`, if the library or one that it needs has this function.
fn version(library: &Library, function: &str) -> Option<String> {
    // SAFETY: both libraries' functions have this signature.
    let property = unsafe { library.get::<extern "C" fn(u32, &mut i32) -> u32>(function) }.ok()?;
    let part = |kind: u32| {
        let mut number = 0;
        property(kind, &mut number);
        number.to_string()
    };
    Some([0, 1, 2].map(part).join("."))
}

#[cfg(unix)]
fn folder_of(cublas_lt: &Library) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the symbol is only located, and the name that `dladdr` gives lives as long as its library.
    let file = unsafe {
        let (symbol, mut place) =
            (*cublas_lt.get::<*const libc::c_void>("cublasLtGetProperty").ok()?, std::mem::zeroed());
        (libc::dladdr(symbol, &mut place) != 0).then(|| std::ffi::CStr::from_ptr(place.dli_fname))?
    };
    Some(Path::new(std::ffi::OsStr::from_bytes(file.to_bytes())).parent()?.to_owned())
}

#[cfg(not(unix))]
fn folder_of(_: &Library) -> Option<PathBuf> {
    None
}

/// Checks for the youngest function that we call. cudarc accepts libraries as old as CUDA 9, and would panic later.
fn with_function(library: Option<&Library>, name: &str) -> Option<()> {
    // SAFETY: the symbol is only looked up.
    unsafe { library?.get::<extern "C" fn()>(name) }.ok().map(drop)
}

/// Loads a library for good. cudarc asks for NVRTC by name, and so gets the copy that is loaded.
fn find(name: &str, companion: &str, chosen: Option<PathBuf>) -> Option<&'static Library> {
    let from = |folder: &Path| {
        MAJORS.into_iter().find_map(|major| {
            let path = folder.join(format!("lib{name}.so.{major}"));
            // It opens its companion by name too, and a wheel's folder is not on the loader's path.
            let prefix = format!("lib{companion}.so.{major}");
            let companions = entries(folder)
                .filter(|file| file.file_name().is_some_and(|file| file.to_string_lossy().starts_with(&prefix)));
            path.is_file().then(|| companions.for_each(|file| _ = load(&file)))?;
            load(&path)
        })
    };
    let elsewhere = || folders().iter().find_map(|folder| from(folder));
    chosen.and_then(|folder| from(&folder)).or_else(|| on_loader_path(name)).or_else(elsewhere)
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

/// Tries names that cudarc tries, in its order. Its own list is gone if another crate, such as candle, has it link.
fn on_loader_path(name: &str) -> Option<&'static Library> {
    let major = cudarc::driver::sys::CUDA_VERSION / 1000;
    let plain = [String::new(), format!("64_{major}"), "64_12".into(), format!("64_{major}0_0")];
    let plain = plain.map(|tail| format!("{DLL_PREFIX}{name}{tail}{DLL_SUFFIX}"));
    let numbered = [major, 12, 11, 1].map(|version| format!("{DLL_PREFIX}{name}{DLL_SUFFIX}.{version}"));
    plain.iter().chain(&numbered).find_map(|file| load(Path::new(file)))
}

fn load(path: &Path) -> Option<&'static Library> {
    // SAFETY: these are NVIDIA's libraries, from places that the user controls, and they are never unloaded.
    unsafe { Library::new(path) }.ok().map(|library| &*Box::leak(Box::new(library)))
}
