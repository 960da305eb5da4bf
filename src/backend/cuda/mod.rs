//! CUDA: kernels from NVRTC, matmuls in cuBLAS, and a step that repeats replayed as a CUDA graph.
//!
//! Invariant: all of a GPU's work goes to one stream under one lock. So memory can return to the pool while kernels
//! that use it are still queued: its next user queues behind them. Events place that work within a caller's stream,
//! which may be one that cannot be recorded.

mod blas;
mod driver;
mod inspect;
mod libraries;
pub(crate) mod nvrtc;
mod uploads;

use super::device::{Backend, Inspection, Runnable, Source, Typed, inspect_on_host};
use super::engine::{Batch, Engine, Launch, Scatter, Timing};
use super::instance::Instance;
use super::loaded::Loaded;
use super::loan::Loan;
use super::memory::{Memory, Pool};
use crate::artifact::{Action, Artifact, Code};
use crate::base::{Error, Recent, Result};
use crate::codegen::{self, Arg};
use crate::graph::{Indices, WorkList};
use crate::schedule::BufferId;
use crate::target::{Choices, Target};
use blas::Blas;
use cudarc::driver::sys;
use driver::{Context, Event, Module, Replay, check, lock};
use inspect::Inspector;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;
use uploads::Uploads;

/// How many sets of addresses a program remembers. A training loop goes round two or three.
const REMEMBERED: usize = 8;

pub(crate) struct Cuda {
    /// Tells this device's copies of indices from those of others, and of its earlier lives.
    life: Arc<()>,
    ordinal: usize,
    context: Arc<Context>,
    pool: Arc<Pool>,
    modules: Loaded<Module>,
    /// The step's key is in memory rather than a parameter, so that a recorded step can be replayed with the next.
    key: Memory,
    stream: Arc<Mutex<Stream>>,
    /// Without it, the kernels that spare copies and waits cannot be had.
    has_nvrtc: bool,
}

/// What is used under the stream's lock.
#[derive(Default)]
struct Stream {
    blas: Option<Blas>,
    uploads: Option<Uploads>,
    inspector: Option<Inspector>,
}

impl Stream {
    fn send_uploads(&mut self) -> Result<()> {
        self.uploads.as_mut().map_or(Ok(()), Uploads::send)
    }

    /// Sends the uploads that wait, if this is one.
    fn bring(&mut self, memory: &Memory) -> Result<()> {
        self.uploads.as_mut().map_or(Ok(()), |uploads| uploads.send_if_waiting(memory))
    }
}

/// The launches that a program has made lately, as words, each with its recording if it came twice.
#[derive(Default)]
pub(super) struct Replays {
    seen: Mutex<Recent<(Vec<u64>, Option<Replay>), REMEMBERED>>,
    device: std::sync::OnceLock<(Arc<Context>, Arc<Mutex<Stream>>)>,
}

impl Drop for Replays {
    /// The program's kernels are unloaded next, and must not be running.
    fn drop(&mut self) {
        if let Some((context, stream)) = self.device.get().filter(|(context, _)| context.may_free()) {
            let _stream = lock(stream);
            _ = context.synchronize();
        }
    }
}

impl Drop for Cuda {
    /// A graph that outlives the device holds its copies, and with them the pool.
    fn drop(&mut self) {
        let mut stream = lock(&self.stream);
        (stream.uploads, stream.inspector) = (None, None);
        self.pool.close();
    }
}

impl Cuda {
    /// The GPU with this number. While it is open, opening it again gives the same device.
    pub fn open(ordinal: usize, needs_nvrtc: bool) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Cuda>>> = Mutex::new(Vec::new());
        driver::check_not_forked()?;
        let mut open = lock(&OPEN);
        open.retain(|device| device.strong_count() > 0);
        let check = |context: &Context| if needs_nvrtc { context.check_nvrtc() } else { Ok(()) };
        if let Some(device) = open.iter().filter_map(Weak::upgrade).find(|device| device.ordinal == ordinal) {
            return check(&device.context).map(|()| device);
        }
        let context = Context::open(ordinal)?;
        check(&context)?;
        blas::Functions::find()?;
        let (pool, life) = (Pool::new(context.clone()), Arc::new(()));
        let key = pool.allocate(size_of::<[u32; 2]>())?;
        let (has_nvrtc, (modules, stream)) = (context.check_nvrtc().is_ok(), Default::default());
        let device = Arc::new(Self { life, ordinal, context, pool, modules, key, stream, has_nvrtc });
        open.push(Arc::downgrade(&device));
        Ok(device)
    }

    pub fn count() -> Result<usize> {
        Ok(driver::start()?.1)
    }

    fn stream(&self) -> Result<MutexGuard<'_, Stream>> {
        self.context.bind()?;
        Ok(lock(&self.stream))
    }

    fn modules(&self, codes: &[Code]) -> Result<Vec<Arc<Module>>> {
        driver::check_not_forked()?;
        let image = |code: &Code| match code {
            Code::Source(source) => nvrtc::compile(&source.text, self.context.arch),
            Code::Binary(bytes) => {
                nvrtc::Image::from_bytes(bytes).ok_or_else(|| Error::internal("a kernel has no image"))
            }
        };
        self.modules.get(codes, image, |image| Module::load(&self.context, &image))
    }

    fn by_hand(&self, text: String) -> Result<Arc<Module>> {
        Ok(self.modules(&[Code::Source(codegen::Source { text, calls_library: false })])?.remove(0))
    }

    fn uploads<'a>(&self, stream: &'a mut Stream) -> Result<&'a mut Uploads> {
        Ok(match &mut stream.uploads {
            Some(uploads) => uploads,
            none => {
                let deliver = self.by_hand(include_str!("../../../kernels/deliver.cu").into())?;
                none.insert(Uploads::new(&self.context, deliver, Choices::of(&Target::CUDA).loops.block)?)
            }
        })
    }

    /// Fills the start of `memory`, and leaves the rest as it is.
    fn copy_to(&self, memory: &Memory, bytes: &[u8]) -> Result<()> {
        assert!(memory.is_reachable_from(&self.pool) && bytes.len() <= memory.len());
        if bytes.is_empty() {
            return Ok(());
        }
        let (_stream, from) = (self.stream()?, bytes.as_ptr().cast());
        // SAFETY: both sides have `bytes.len()` bytes, and the copy ends before the slice is given back.
        let copied = unsafe { sys::cuMemcpyHtoDAsync_v2(memory.address(), from, bytes.len(), self.context.stream.0) };
        check(copied, "copy to the GPU").and_then(|()| self.context.synchronize())
    }

    /// Fills `bytes` from the start of `memory`.
    fn copy_from(&self, memory: &Memory, bytes: &mut [u8]) -> Result<()> {
        assert!(memory.is_reachable_from(&self.pool) && bytes.len() <= memory.len());
        if bytes.is_empty() {
            return Ok(());
        }
        let (mut stream, to) = (self.stream()?, bytes.as_mut_ptr().cast());
        stream.bring(memory)?;
        // SAFETY: both sides have `bytes.len()` bytes, and the copy ends before the slice is given back.
        let copied = unsafe { sys::cuMemcpyDtoHAsync_v2(to, memory.address(), bytes.len(), self.context.stream.0) };
        check(copied, "copy from the GPU").and_then(|()| self.context.synchronize())
    }

    /// # Safety
    /// As for [`Engine::execute`].
    unsafe fn launch(&self, stream: &Stream, launch: &Launch<'_, Module>, batch: &Batch<'_, Replays>) -> Result<()> {
        match launch {
            Launch::Gemm { dtype, products, .. } => {
                let blas = stream.blas.as_ref().expect("cuBLAS starts when a program with a matmul is compiled");
                // SAFETY: the caller vouches for the products.
                products.iter().try_for_each(|product| unsafe { blas.multiply(product, *dtype, batch.matmul) })
            }
            // SAFETY: the caller vouches for each.
            Launch::Sequence(all) => all.iter().try_for_each(|one| unsafe { self.launch(stream, one, batch) }),
            Launch::Clear { bytes: 0, .. } => Ok(()),
            &Launch::Clear { address, bytes } => {
                // SAFETY: the caller vouches for these bytes.
                check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.context.stream.0) }, "clear a table")
            }
            &Launch::Scatter(Scatter { kernel, mut words, width, groups, .. }) => {
                let plain = words[7] as usize;
                let threads = (plain + (groups - plain) * Target::CUDA.warp) * width;
                // SAFETY: these are the kernel's parameters, and the caller vouches for them.
                unsafe { kernel.launch(threads, batch.choices.loops.block, &mut words) }
            }
            Launch::Tiles(_) => Err(Error::internal("a GPU's waves have no tiles")),
            Launch::Kernel { kernel, launch, words, rows, work } => {
                levels(*rows, work).enumerate().try_for_each(|(level, (items, count))| {
                    let word =
                        |(arg, &word): (&Arg<BufferId>, &u64)| if *arg == Arg::Key { self.key.address() } else { word };
                    let own = [items, count as u64, u64::from(level > 0), batch.slots];
                    let mut words: Vec<u64> = launch.args.iter().zip(words).map(word).chain(own).collect();
                    // SAFETY: the caller vouches for the words, and the template's own four follow them.
                    unsafe {
                        kernel.launch(
                            count.saturating_mul(launch.threads_per_item),
                            batch.choices.loops.block,
                            &mut words,
                        )
                    }
                })
            }
        }
    }

    /// # Safety
    /// As for [`Engine::execute`].
    unsafe fn launch_timed(
        &self,
        stream: &Stream,
        launches: &[Launch<'_, Module>],
        batch: &Batch<'_, Replays>,
    ) -> Result<Vec<Timing>> {
        self.context.synchronize()?;
        let (began, mut events) = (Instant::now(), vec![Event::now(&self.context)?]);
        for launch in launches {
            // SAFETY: passed on to the caller.
            unsafe { self.launch(stream, launch, batch) }?;
            events.push(Event::now(&self.context)?);
        }
        self.context.synchronize()?;
        let timing = |pair: &[Event]| {
            Ok(Timing {
                start: began + pair[0].since(&events[0])?,
                time: pair[1].since(&pair[0])?,
                shares: Default::default(),
            })
        };
        events.windows(2).map(timing).collect()
    }
}

pub(super) fn target_name(arch: u32) -> String {
    format!("sm_{arch}")
}

/// The items' address and count for each launch of one kernel.
fn levels(rows: usize, work: &Option<(Arc<WorkList>, Vec<u64>)>) -> impl Iterator<Item = (u64, usize)> {
    let sweep = work.iter().flat_map(|(list, addresses)| addresses.iter().zip(&list.levels));
    sweep
        .map(|(&address, items)| (address, items.len() / WorkList::ITEM_WORDS))
        .chain(work.is_none().then_some((0, rows)))
}

/// Everything that a recording of these launches would fix.
fn signature(launches: &[Launch<'_, Module>], slots: u64) -> Vec<u64> {
    let mut signature = vec![slots];
    for launch in launches {
        match launch {
            Launch::Kernel { kernel, words, rows, work, .. } => {
                signature.push(std::ptr::from_ref::<Module>(kernel) as u64);
                signature.extend(
                    words.iter().copied().chain(levels(*rows, work).flat_map(|(items, count)| [items, count as u64])),
                );
            }
            Launch::Sequence(all) => signature.extend(self::signature(all, slots)),
            Launch::Clear { address, bytes } => signature.extend([*address, *bytes as u64]),
            Launch::Scatter(scatter) => signature.extend(scatter.words),
            Launch::Tiles(_) => {}
            Launch::Gemm { products, .. } => signature.extend(products.iter().flat_map(|product| {
                product.sizes.map(|size| size as u64).into_iter().chain([product.a.0, product.b.0, product.c])
            })),
        }
        signature.push(u64::MAX);
    }
    signature
}

impl Backend for Cuda {
    fn name(&self) -> String {
        format!("cuda:{} ({})", self.ordinal, self.context.name)
    }

    fn compiler(&self) -> Result<String> {
        let (major, minor) = nvrtc::version()?;
        Ok(format!("NVRTC {major}.{minor}, for sm_{}", self.context.arch))
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn prepare(self: Arc<Self>, source: &dyn Source) -> Result<Box<dyn Runnable>> {
        self.load(source.artifact(Target::CUDA)?)
    }

    /// The driver makes a cubin from an older GPU's PTX.
    fn targets(&self) -> Result<Vec<String>> {
        Ok((0..=self.context.arch).rev().map(target_name).collect())
    }

    fn load(self: Arc<Self>, artifact: Artifact) -> Result<Box<dyn Runnable>> {
        Instance::load(self, artifact)
    }

    fn upload(&self, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<Memory> {
        let memory = self.pool.allocate(bytes)?;
        if self.has_nvrtc && (1..=uploads::LARGEST).contains(&bytes) {
            return self.uploads(&mut *self.stream()?)?.copy(&memory, fill).map(|()| memory);
        }
        let mut staged = vec![0u64; bytes.div_ceil(8)];
        let staged = &mut bytemuck::cast_slice_mut(&mut staged)[..bytes];
        fill(staged);
        self.copy_to(&memory, staged).map(|()| memory)
    }

    fn download(&self, memory: &Memory, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        let mut staged = vec![0u64; memory.len().div_ceil(8)];
        let staged = &mut bytemuck::cast_slice_mut(&mut staged)[..memory.len()];
        self.copy_from(memory, staged).map(|()| read(staged))
    }

    fn take_rows(&self, table: &Memory, row_bytes: usize, rows: &[usize]) -> Result<Memory> {
        assert!(table.is_reachable_from(&self.pool) && rows.iter().all(|row| (row + 1) * row_bytes <= table.len()));
        let taken = self.pool.allocate(row_bytes.saturating_mul(rows.len()))?;
        if taken.len() > 0 {
            self.uploads(&mut *self.stream()?)?.take_rows(&taken, table, row_bytes, rows)?;
        }
        Ok(taken)
    }

    fn put_rows(&self, table: &mut Memory, rows: &[usize], from: &Memory) -> Result<()> {
        let Some(row_bytes) = from.len().checked_div(rows.len()) else { return Ok(()) };
        assert!([&*table, from].iter().all(|end| end.is_reachable_from(&self.pool)));
        assert!(rows.iter().all(|row| (row + 1) * row_bytes <= table.len()));
        self.uploads(&mut *self.stream()?)?.put_rows(table, from, row_bytes, rows)
    }

    fn inspect(&self, numbers: &[Typed<'_>], tables: &[Typed<'_>]) -> Result<Inspection> {
        if !self.has_nvrtc || numbers.len() <= 1 && tables.is_empty() {
            return inspect_on_host(self, numbers, tables);
        }
        let mut stream = self.stream()?;
        numbers.iter().chain(tables).try_for_each(|(memory, _)| stream.bring(memory))?;
        let inspector = match &mut stream.inspector {
            Some(inspector) => inspector,
            none => none.insert(Inspector::new(&self.context, self.by_hand(inspect::source())?)),
        };
        inspector.inspect(&self.pool, numbers, tables)
    }

    fn synchronize(&self) -> Result<()> {
        let mut stream = self.stream()?;
        stream.send_uploads()?;
        self.context.synchronize()
    }

    fn follow(&self, loan: &Loan) -> Result<()> {
        let Some(lent) = loan.stream else { return Ok(()) };
        let _stream = self.stream()?;
        // SAFETY: the lender vouches for its stream.
        unsafe { Event::order(&self.context, lent as sys::CUstream, self.context.stream.0) }
    }

    fn precede(&self, loan: &Loan) -> Result<()> {
        let Some(lent) = loan.stream else { return Ok(()) };
        let _stream = self.stream()?;
        // SAFETY: the lender vouches for its stream.
        unsafe { Event::order(&self.context, self.context.stream.0, lent as sys::CUstream) }
    }
}

impl Engine for Cuda {
    type Kernel = Module;
    type History = Replays;

    const ALIGNMENT: u64 = Target::CUDA.vector_bytes as u64;

    fn load_kernels(&self, artifact: &Artifact) -> Result<Vec<Arc<Module>>> {
        if artifact.steps().flat_map(|step| step.parts()).any(|step| matches!(step.action, Action::Gemm(_))) {
            let mut stream = self.stream()?;
            if stream.blas.is_none() {
                stream.blas = Some(Blas::new(&self.context, &self.pool)?);
            }
        }
        self.modules(&artifact.kernels)
    }

    fn address_of(&self, indices: &Indices) -> Result<u64> {
        let bytes: &[u8] = bytemuck::cast_slice(indices);
        Ok(indices.copy_on(&self.life, || self.upload(bytes.len(), &mut |copy| copy.copy_from_slice(bytes)))?.address())
    }

    fn fetch(&self, memory: &Memory, bytes: &mut [u8]) -> Result<()> {
        self.copy_from(memory, bytes)
    }

    unsafe fn overwrite(&self, memory: &Memory, bytes: &[u8]) -> Result<()> {
        self.copy_to(memory, bytes)
    }

    unsafe fn copy(&self, from: &Memory, to: &Memory) -> Result<()> {
        assert!([from, to].iter().all(|end| end.is_reachable_from(&self.pool)) && from.len() == to.len());
        if from.len() == 0 {
            return Ok(());
        }
        let (mut locked, stream) = (self.stream()?, self.context.stream.0);
        locked.send_uploads()?;
        // SAFETY: both are this long, and the caller vouches that `to` is its own.
        check(unsafe { sys::cuMemcpyDtoDAsync_v2(to.address(), from.address(), from.len(), stream) }, "align a table")
    }

    unsafe fn execute(&self, launches: &[Launch<'_, Module>], batch: &Batch<'_, Replays>) -> Result<Vec<Timing>> {
        batch.history.device.get_or_init(|| (self.context.clone(), self.stream.clone()));
        let mut stream = self.stream()?;
        stream.send_uploads()?;
        for (at, word) in (0..).step_by(4).zip(batch.key.into_iter().flatten()) {
            check(
                // SAFETY: the key's memory has two words.
                unsafe { sys::cuMemsetD32Async(self.key.address() + at, word, 1, self.context.stream.0) },
                "set the step's key",
            )?;
        }
        if batch.timed {
            // SAFETY: passed on to the caller.
            return unsafe { self.launch_timed(&stream, launches, batch) };
        }
        // SAFETY: passed on to the caller.
        let launch_all = || launches.iter().try_for_each(|launch| unsafe { self.launch(&stream, launch, batch) });
        let (signature, mut seen) =
            ([signature(launches, batch.slots), vec![batch.matmul as u64]].concat(), lock(&batch.history.seen));
        match seen
            .find(|(known, _)| *known == signature)
            .filter(|_| !matches!(launches, [] | [Launch::Kernel { .. } | Launch::Gemm { .. }]))
        {
            Some((_, recording)) => {
                if recording.is_none() {
                    *recording = Replay::record(&self.context, launch_all)?;
                }
                match recording {
                    // SAFETY: the recording holds exactly the addresses and sizes that the caller vouches for now.
                    Some(replay) => unsafe { replay.launch() }?,
                    None => launch_all()?,
                }
            }
            None => {
                seen.push((signature, None));
                launch_all()?;
            }
        }
        Ok(Vec::new())
    }
}
