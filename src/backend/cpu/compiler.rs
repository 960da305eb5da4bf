//! Builds C kernels with the system's compiler, and loads them.

use crate::artifact::Code;
use crate::backend::cache;
use crate::backend::loaded::Loaded;
use crate::base::fork::Once;
use crate::base::{Error, ErrorKind, Result};
use crate::codegen::{ENTRY, Source};
use crate::target::Target;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

/// The folder of the cache.
const KIND: &str = "cpu";

/// No fast maths and no fused products: a recomputed value must have the same bits.
const FLAGS: &[&str] = &[
    "-O2",
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-pipe",
    "-w",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
];

/// A compiler that fails with more memory than this has another cause.
const COMPILER_BYTES: u64 = 512 << 20;

/// The instructions that kernels may use. Named levels, unlike `-march=native`, let a cache move between machines.
pub(crate) struct Processor {
    pub name: &'static str,
    pub target: Target,
    flags: &'static [&'static str],
    is_present: fn() -> bool,
}

/// The best first.
const PROCESSORS: &[Processor] = &[
    #[cfg(target_arch = "x86_64")]
    Processor {
        name: "avx512",
        target: Target::cpu(64),
        flags: &[
            "-mfma",
            "-mavx512f",
            "-mavx512vl",
            "-mavx512dq",
            "-mavx512bw",
            "-mtune=icelake-server",
            "-mprefer-vector-width=512",
        ],
        is_present: || {
            use std::is_x86_feature_detected as has;
            has!("fma") && has!("avx512f") && has!("avx512vl") && has!("avx512dq") && has!("avx512bw")
        },
    },
    #[cfg(target_arch = "x86_64")]
    Processor {
        name: "avx2",
        target: Target::cpu(32),
        flags: &["-mfma", "-mavx2", "-mtune=skylake"],
        is_present: || is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
    },
    Processor { name: "baseline", target: Target::cpu(16), flags: &[], is_present: || true },
];

impl Processor {
    /// A level of this architecture, whether or not this processor has it.
    pub fn named(name: &str) -> Option<&'static Self> {
        PROCESSORS.iter().find(|level| level.name == name)
    }

    pub fn names() -> Vec<&'static str> {
        PROCESSORS.iter().map(|level| level.name).collect()
    }

    /// All that a machine must be, to run this level's binaries.
    pub fn full_name(&self) -> String {
        format!("{} ({} {})", self.name, std::env::consts::ARCH, std::env::consts::OS)
    }

    /// This level, and the lesser ones that this processor has.
    pub(super) fn and_below(&self) -> impl Iterator<Item = &'static Self> {
        PROCESSORS.iter().skip_while(|level| level.name != self.name).filter(|level| (level.is_present)())
    }

    /// The level that kernels for `target` are compiled for, which this processor must have.
    pub(super) fn of(target: &Target) -> Result<&'static Self> {
        let level = PROCESSORS.iter().find(|level| level.target == *target && (level.is_present)());
        level.ok_or_else(|| Error::internal(format!("this processor cannot run kernels for {target:?}")))
    }

    /// The level that `SUNSTAR_CPU` names, or else the best that this processor has.
    pub fn chosen() -> Result<&'static Self> {
        let wanted = std::env::var("SUNSTAR_CPU").unwrap_or_default();
        let present = || PROCESSORS.iter().filter(|processor| (processor.is_present)());
        present().find(|processor| wanted.is_empty() || processor.name == wanted).ok_or_else(|| {
            let names: Vec<&str> = present().map(|processor| processor.name).collect();
            Error::device(format!("SUNSTAR_CPU is {wanted:?}"))
                .help(format!("this processor can run {}", names.join(", ")))
        })
    }
}

type Entry = unsafe extern "C" fn(args: *const u64, item: *const u32, merging: u64, slots: u64, scratch: u64);

pub(crate) struct Library {
    pub entry: Entry,
    _library: libloading::Library,
}

/// The compiler that `SUNSTAR_CC` names, or else the first of `cc`, `gcc` and `clang`.
pub(super) fn find() -> Result<PathBuf> {
    let help = "install GCC or Clang (`apt install gcc`, `xcode-select --install`) or name one in SUNSTAR_CC; \
                or point SUNSTAR_CACHE at kernels compiled beforehand";
    match std::env::var_os("SUNSTAR_CC").filter(|name| !name.is_empty()) {
        Some(name) => which::which(&name).map_err(|_| format!("SUNSTAR_CC is {name:?}, which is not a program")),
        None => ["cc", "gcc", "clang"]
            .into_iter()
            .find_map(|name| which::which(name).ok())
            .ok_or("the CPU device needs a C compiler, and there is none on the PATH".into()),
    }
    .map_err(|message| Error::device(message).help(help))
}

pub(super) fn load(processor: &Processor, codes: &[Code]) -> Result<Vec<Arc<Library>>> {
    static LOADED: Once<Loaded<Library>> = Once::new();
    let compiler = find();
    let library = |code: &Code| match code {
        Code::Source(source) => {
            let (entry, content) = obtain(processor, &compiler, source)?;
            entry.and_then(|entry| open(&entry).ok()).map_or_else(|| open_copy(&content), Ok)
        }
        Code::Binary(content) => open_copy(content),
    };
    LOADED.get_or_init(Loaded::default).get(codes, library, Ok)
}

/// A kernel's shared library.
pub(in crate::backend) fn binary(processor: &Processor, source: &Source) -> Result<Vec<u8>> {
    obtain(processor, &find(), source).map(|(_, content)| content)
}

/// A kernel's shared library, and the entry of the cache that has just been found to hold it.
///
/// The cache has a folder for each source and processor, and in it a file for each compiler.
fn obtain(processor: &Processor, compiler: &Result<PathBuf>, source: &Source) -> Result<(Option<PathBuf>, Vec<u8>)> {
    let platform = [&source.text, std::env::consts::ARCH, std::env::consts::OS];
    let folder =
        cache::folder(KIND).map(|all| all.join(cache::fingerprint(&[&platform, FLAGS, processor.flags].concat())));
    let cached = |entry: PathBuf| cache::read(&entry).map(|content| (Some(entry), content));
    let compiler = match compiler {
        Ok(compiler) => compiler,
        Err(missing) => {
            let mut entries: Vec<PathBuf> =
                folder.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path()).collect();
            entries.sort();
            return entries.into_iter().find_map(cached).ok_or_else(|| {
                let (level, cache) = (processor.name, cache::folder(KIND).unwrap_or_default());
                Error::device(format!("a kernel for {level} is not in {}, and {missing}", cache.display()))
            });
        }
    };
    let stamp = compiler.metadata().map(|file| (file.len(), file.modified().ok())).ok();
    let entry = folder.map(|folder| folder.join(cache::fingerprint(&[format!("{compiler:?} {stamp:?}")]) + ".so"));
    if let Some(found) = entry.clone().and_then(cached) {
        return Ok(found);
    }
    let content = build(processor, compiler, source)?;
    entry.iter().try_for_each(|entry| cache::write(KIND, entry, &content))?;
    Ok(entry.and_then(cached).unwrap_or((None, content)))
}

fn build(processor: &Processor, compiler: &Path, source: &Source) -> Result<Vec<u8>> {
    let folder = scratch_folder()?;
    let (input, output) = (folder.path().join("kernel.c"), folder.path().join("kernel.so"));
    std::fs::write(&input, &source.text).map_err(|cause| Error::io("write", &input, cause))?;
    let mut command = Command::new(compiler);
    command.args(FLAGS).args(processor.flags).arg(&input).arg("-o").arg(&output);
    // Kernels need no start-up files, and find `memcpy` in the process.
    if cfg!(target_os = "linux") {
        command.args(["-nostdlib", "-fno-lto"]);
    }
    command.args(source.calls_library.then_some("-lm"));
    let ran = command
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| Error::device(format!("cannot run {}: {cause}", compiler.display())))?;
    if !ran.status.success() {
        return Err(failure(compiler, &ran));
    }
    std::fs::read(&output).map_err(|cause| Error::io("read", &output, cause))
}

fn failure(compiler: &Path, ran: &Output) -> Error {
    let said: String = String::from_utf8_lossy(&ran.stderr).lines().take(20).map(|line| format!("\n{line}")).collect();
    let error = |kind, what| Error::new(kind, format!("{} {what} a kernel ({}){said}", compiler.display(), ran.status));
    match memory_limit() {
        Some(limit @ ..COMPILER_BYTES) => error(ErrorKind::OutOfMemory, "failed on").help(format!(
            "it has this process's limit of {} MiB of memory, which may be too little: raise it (`ulimit -v`), \
             or point SUNSTAR_CACHE at kernels compiled beforehand",
            limit >> 20
        )),
        _ if ran.status.code().is_none() => error(ErrorKind::Device, "was stopped while it built")
            .help("nothing is lost, and the next call builds it again; if nobody sent a signal, memory may be short"),
        _ => error(ErrorKind::Device, "failed on")
            .help("Sunstar needs GCC 9 or Clang 10 at least, able to link a shared library; name one in SUNSTAR_CC"),
    }
}

/// The bytes that a child of this process may have.
fn memory_limit() -> Option<u64> {
    #[cfg(unix)]
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the pointer is to a live `rlimit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur as _
    });
    #[cfg(not(unix))]
    let limits = [];
    limits.into_iter().min()
}

fn scratch_folder() -> Result<tempfile::TempDir> {
    let made = tempfile::Builder::new().prefix("sunstar-").tempdir();
    made.map_err(|cause| {
        Error::io("make a folder in", &std::env::temp_dir(), cause).help("set TMPDIR to one that can be written")
    })
}

/// For a saved kernel, and for a cache that cannot be written or run from.
fn open_copy(content: &[u8]) -> Result<Library> {
    let folder = scratch_folder()?;
    let path = folder.path().join("kernel.so");
    std::fs::write(&path, content).map_err(|cause| Error::io("write", &path, cause))?;
    open(&path).map_err(|error| error.help("if that folder forbids running code, set TMPDIR to another"))
}

fn open(path: &Path) -> Result<Library> {
    let failed = |error: libloading::Error| {
        // The error names only the call that failed. Its source has the system's words, with the path.
        Error::device(format!("cannot load a kernel: {}", std::error::Error::source(&error).unwrap_or(&error)))
    };
    // SAFETY: the file was built from our own source, which has no initialisers and gives its entry this signature.
    // It has just been built or checked against its sum, and comes from the user's own cache or saved program.
    unsafe {
        let library = libloading::Library::new(path).map_err(failed)?;
        Ok(Library { entry: *library.get::<Entry>(ENTRY).map_err(failed)?, _library: library })
    }
}
