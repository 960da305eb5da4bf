//! A few safe words for compiling, launching and copying.

use std::ffi::{CString, c_void};
use std::fmt::Debug;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Once;

use cudarc::driver::{DriverError, result, sys};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};

use crate::probe::Probe;

pub type Outcome<T = ()> = Result<T, DriverError>;

/// Calls a driver function by its C name.
macro_rules! driver {
    ($name:ident($($argument:expr),*)) => {{
        let function = cudarc::driver::sys::$name;
        // SAFETY: the tests pass pointers to their own locals, and the simulator checks handles and device addresses.
        unsafe { function($($argument),*) }.result()
    }};
}

pub(crate) use driver;

/// Makes sure that this process has the simulator for its driver.
pub fn simulator() -> Probe {
    static START: Once = Once::new();
    START.call_once(|| {
        // The loader reads its path only when a process starts, so a plain `cargo test` has to start again.
        if std::env::var_os("GPU_SIM_TESTS_RESTARTED").is_none() {
            let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/run"));
            let error = run.args(std::env::args_os()).env("GPU_SIM_TESTS_RESTARTED", "1").exec();
            panic!("cannot start the simulator: {error}");
        }
    });
    Probe::find().expect("`run` puts the simulator on the loader's path")
}

/// A thread's use of the device, on a stream of its own.
pub struct Gpu {
    pub probe: Probe,
    pub stream: sys::CUstream,
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub module: sys::CUmodule,
    pub function: sys::CUfunction,
}

impl Gpu {
    pub fn new() -> Gpu {
        let probe = simulator();
        result::init().unwrap();
        let mut context = std::ptr::null_mut();
        driver!(cuDevicePrimaryCtxRetain(&mut context, 0)).unwrap();
        driver!(cuCtxSetCurrent(context)).unwrap();
        probe.reset();
        Gpu { probe, stream: result::stream::create(result::stream::StreamKind::NonBlocking).unwrap() }
    }

    /// Compiles `source`, in which `KERNEL` starts the kernel `k`.
    pub fn compile(&self, source: &str) -> Kernel {
        self.load(&ptx(source, &["-arch=compute_90", "--fmad=false"])).unwrap_or_else(|_| panic!("{}", self.message()))
    }

    pub fn load(&self, image: &str) -> Outcome<Kernel> {
        let (mut module, mut function) = (std::ptr::null_mut(), std::ptr::null_mut());
        let image = CString::new(image).unwrap();
        driver!(cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
        driver!(cuModuleGetFunction(&mut function, module, c"k".as_ptr()))?;
        Ok(Kernel { module, function })
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        let mut address = 0;
        driver!(cuMemAlloc_v2(&mut address, bytes)).unwrap();
        address
    }

    pub fn upload<T: Copy>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        driver!(cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), size_of_val(values), self.stream)).unwrap();
        address
    }

    pub fn try_download<T: Copy + Default>(&self, address: u64, count: usize) -> Outcome<Vec<T>> {
        let mut values = vec![T::default(); count];
        driver!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), address, count * size_of::<T>(), self.stream))?;
        Ok(values)
    }

    pub fn download<T: Copy + Default>(&self, address: u64, count: usize) -> Vec<T> {
        self.try_download(address, count).unwrap()
    }

    /// Each argument is a word, of which a narrower parameter takes the low bytes.
    pub fn launch(&self, kernel: Kernel, blocks: u32, threads: u32, arguments: &[u64]) -> Outcome {
        self.launch_with(kernel, [blocks, 1, 1], [threads, 1, 1], 0, arguments)
    }

    pub fn launch_with(&self, kernel: Kernel, grid: [u32; 3], block: [u32; 3], shared: u32, words: &[u64]) -> Outcome {
        let mut arguments: Vec<*mut c_void> = (0..words.len()).map(|at| words[at..].as_ptr() as _).collect();
        // SAFETY: each test passes the arguments that its kernel declares.
        unsafe {
            result::launch_kernel(kernel.function, grid.into(), block.into(), shared, self.stream, &mut arguments)
        }
    }

    pub fn message(&self) -> String {
        self.probe.last_error().unwrap_or_default()
    }

    #[track_caller]
    pub fn refuses<T>(&self, outcome: Outcome<T>, code: sys::CUresult, words: &str) {
        assert_eq!(outcome.err(), Some(DriverError(code)), "{}", self.message());
        assert!(self.message().contains(words), "expected `{words}` in: {}", self.message());
    }
}

pub fn ptx(source: &str, options: &[&str]) -> String {
    let options = options.iter().chain(&["--std=c++17"]).map(|&option| option.into()).collect();
    let source = source.replace("KERNEL", "extern \"C\" __global__ void k");
    match compile_ptx_with_opts(source, CompileOptions { options, ..CompileOptions::default() }) {
        Ok(ptx) => ptx.to_src(),
        Err(error) => panic!("{error:?}"),
    }
}

/// The same numbers on every run.
pub fn random(count: usize, seed: u64) -> impl Iterator<Item = u64> {
    (1..=count as u64).map(move |index| {
        let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(mix(index + (seed << 32)))).rotate_left(32)
    })
}

#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(what: &str, actual: &[T], expected: impl Fn(usize) -> T) {
    for (index, actual) in actual.iter().enumerate() {
        assert_eq!(*actual, expected(index), "{what}, element {index}");
    }
}

/// Runs the named test again in a process of its own, with `settings` in its environment. True in that process.
pub fn is_alone(test: &str, settings: &[(&str, &str)]) -> bool {
    simulator();
    if std::env::var_os("GPU_SIM_TEST_ALONE").is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output =
        command.args(["--exact", test]).env("GPU_SIM_TEST_ALONE", "1").envs(settings.to_vec()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
    false
}
