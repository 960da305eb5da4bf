//! Compiles CUDA source, which takes no GPU.

use super::libraries;
use crate::backend::cache;
use crate::base::parallel::{cores, in_parallel};
use crate::base::{Error, Result};
use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use std::ffi::{CString, c_char};

/// The folder of the cache.
const KIND: &str = "cuda";

/// No fused products, so that a recomputed value has the same bits. ptxas logs registers and spills.
const OPTIONS: [&str; 3] = ["--std=c++17", "--fmad=false", "--ptxas-options=-v"];
/// ptxas spills a few registers if another block then fits. This stops that, but costs other kernels many registers.
const NO_SQUEEZING: &str = "--ptxas-options=--minnctapersm=1";

/// What NVRTC makes of a kernel.
pub(crate) struct Image {
    /// Empty if NVRTC is older than the GPU.
    pub cubin: Vec<u8>,
    pub ptx: String,
    pub log: String,
}

impl Image {
    /// The PTX, after the log as comments.
    pub fn annotated(&self) -> String {
        let log: String = self.log.lines().map(|line| format!("// {line}\n")).collect();
        format!("// cubin: {} bytes\n{log}{}", self.cubin.len(), self.ptx)
    }

    /// The log, the PTX and the cubin, with a zero byte after each text.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.log.as_bytes(), self.ptx.as_bytes(), &self.cubin].join(&0)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [log, ptx, cubin] = bytes.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..] else { return None };
        Some(Self { cubin: cubin.to_vec(), ptx: text(ptx), log: text(log) })
    }

    /// A stack frame that the PTX does not ask for is ptxas's own, even if it counts no spill.
    fn spills(&self) -> bool {
        let has = |what: &str| self.log.contains(what) && !self.log.contains(&format!(" 0{what}"));
        has(" bytes spill stores") || has(" bytes stack frame") && !self.ptx.contains(".local")
    }
}

/// NVRTC's major and minor version.
pub(crate) fn version() -> Result<(i32, i32)> {
    libraries::nvrtc()?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is loaded, and both pointers are to live integers.
    check(unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
    Ok((major, minor))
}

/// Compiles kernels side by side, for the compute capability `arch`, such as 90.
pub(crate) fn compile_all(sources: &[&str], arch: u32) -> Result<Vec<Image>> {
    in_parallel(cores(), sources, |source| compile(source, arch))
}

pub(crate) fn compile(source: &str, arch: u32) -> Result<Image> {
    let target = format!("{:?} {arch}", version()?);
    let entry = cache::folder(KIND)
        .map(|folder| folder.join(cache::fingerprint(&[&[source, &target, NO_SQUEEZING], &OPTIONS[..]].concat())));
    if let Some(image) = entry.as_deref().and_then(cache::read).and_then(|content| Image::from_bytes(&content)) {
        return Ok(image);
    }
    let mut image = build(source, arch, None)?;
    if image.spills() {
        // An older ptxas may lack the option, and a kernel that spills still works.
        image = build(source, arch, Some(NO_SQUEEZING)).unwrap_or(image);
    }
    entry.iter().try_for_each(|entry| cache::write(KIND, entry, &image.to_bytes()))?;
    Ok(image)
}

fn build(source: &str, arch: u32, extra: Option<&str>) -> Result<Image> {
    let nearest = nearest_architecture(arch)?;
    // From 12.9 NVRTC has a cache of its own, whose entries come without ptxas's log.
    let uncached = (version()? >= (12, 9)).then_some("--no-cache");
    // For a GPU that NVRTC does not know, the driver finishes the job from PTX.
    let target = format!("--gpu-architecture={}_{nearest}", if nearest == arch { "sm" } else { "compute" });
    let c_string = |text: &str| CString::new(text).map_err(|_| Error::internal("a kernel's source has a zero byte"));
    let options = OPTIONS
        .into_iter()
        .chain(extra)
        .chain(uncached)
        .chain([target.as_str()])
        .map(c_string)
        .collect::<Result<Vec<_>>>()?;
    let (source, pointers): (_, Vec<*const c_char>) =
        (c_string(source)?, options.iter().map(|option| option.as_ptr()).collect());
    let mut program = Program(std::ptr::null_mut());
    // SAFETY: the strings end in zero and outlive the calls, and each getter is paired with its own size.
    unsafe {
        check(sys::nvrtcCreateProgram(
            &mut program.0,
            source.as_ptr(),
            c"kernel.cu".as_ptr(),
            0,
            std::ptr::null(),
            std::ptr::null(),
        ))?;
        let outcome = sys::nvrtcCompileProgram(program.0, pointers.len() as i32, pointers.as_ptr());
        let log = text(&program.fetch(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?);
        check(outcome).map_err(|error| error.help(log.clone()))?;
        let ptx = text(&program.fetch(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?);
        Ok(Image { cubin: program.fetch(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?, ptx, log })
    }
}

/// The latest architecture that NVRTC knows and a GPU of compute capability `arch` can run.
pub(super) fn nearest_architecture(arch: u32) -> Result<u32> {
    let (major, minor) = version()?;
    architectures()?.into_iter().filter(|&known| known <= arch).max().ok_or_else(|| {
        let capability = format!("{}.{}", arch / 10, arch % 10);
        Error::device(format!("NVRTC {major}.{minor} cannot compile for compute capability {capability}"))
            .help(libraries::USE_CUDA_12)
    })
}

fn architectures() -> Result<Vec<u32>> {
    let mut count = 0;
    // SAFETY: the list has room for as many entries as NVRTC says it has.
    unsafe {
        check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
        let mut known = vec![0u32; count as usize];
        check(sys::nvrtcGetSupportedArchs(known.as_mut_ptr().cast()))?;
        Ok(known)
    }
}

struct Program(nvrtcProgram);

impl Program {
    /// # Safety
    /// `get` must write no more bytes than `size` reports.
    unsafe fn fetch(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is live, and the caller vouches for the length.
        unsafe {
            check(size(self.0, &mut length))?;
            let mut bytes = vec![0u8; length];
            if length > 0 {
                check(get(self.0, bytes.as_mut_ptr().cast()))?;
            }
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the program was created and is not used again.
            unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

fn check(result: nvrtcResult) -> Result<()> {
    if result == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(Error::device(format!("NVRTC failed: {result:?}"))) }
}
