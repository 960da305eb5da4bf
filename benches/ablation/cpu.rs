//! The baseline's CPU twin. Both it and Sunstar get one thread, since atomics on a CPU would only flatter us.

use crate::Outcome;
use crate::machine::Machine;
use crate::probe::Probe;
use bytemuck::Pod;
use libloading::Library;
use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};
use sunstar::Device;

pub struct Cpu(Device);

impl Cpu {
    pub fn new() -> Self {
        Self(Device::cpu_with_threads(1))
    }
}

impl Machine for Cpu {
    /// Cells, since kernels write through a shared reference.
    type Buffer = Vec<Cell<f32>>;
    type Module = (Library, tempfile::TempDir);

    fn device(&self) -> &Device {
        &self.0
    }

    fn probe(&self) -> Option<&Probe> {
        None
    }

    fn usual_graph(&self) -> [u32; 2] {
        [50_000, 1_000_000]
    }

    fn resident_blocks(&self) -> Option<usize> {
        None
    }

    fn upload<T: Pod>(&self, words: &[T]) -> Outcome<Self::Buffer> {
        Ok(bytemuck::cast_slice(words).iter().copied().map(Cell::new).collect())
    }

    fn zeros(&self, words: usize) -> Outcome<Self::Buffer> {
        Ok(vec![Cell::new(0.0); words])
    }

    fn download(&self, buffer: &Self::Buffer) -> Outcome<Vec<f32>> {
        Ok(buffer.iter().map(Cell::get).collect())
    }

    fn address(&self, buffer: &Self::Buffer) -> u64 {
        buffer.as_ptr() as u64
    }

    fn clear(&self, buffer: &Self::Buffer) -> Outcome {
        buffer.iter().for_each(|word| word.set(0.0));
        Ok(())
    }

    fn copy(&self, from: &Self::Buffer, to: &mut Self::Buffer) -> Outcome {
        std::hint::black_box(to).clone_from_slice(from);
        Ok(())
    }

    fn compile(&self, source: &str) -> Outcome<Self::Module> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("baseline.c"), source)?;
        let flags = "-O3 -march=native -fno-math-errno -fopenmp-simd -shared -fPIC baseline.c -o baseline.so -lm";
        let compiler = std::env::var_os("CC").unwrap_or("cc".into());
        if !Command::new(compiler).args(flags.split(' ')).current_dir(&folder).status()?.success() {
            return Err("the baseline did not compile".into());
        }
        // SAFETY: the library was just built from our source, which runs nothing when it is loaded.
        Ok((unsafe { Library::new(folder.path().join("baseline.so")) }?, folder))
    }

    unsafe fn launch(&self, module: &Self::Module, kernel: &str, _: usize, tables: &[u64]) -> Outcome {
        // SAFETY: each kernel takes a pointer to its `Tables`, for which the caller vouches.
        unsafe { module.0.get::<unsafe extern "C" fn(*const u64)>(kernel)?(tables.as_ptr()) };
        Ok(())
    }

    fn time(&self, work: &mut dyn FnMut() -> Outcome) -> Outcome<Duration> {
        let began = Instant::now();
        work().map(|()| began.elapsed())
    }
}
