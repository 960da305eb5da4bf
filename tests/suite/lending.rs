//! Calls that run on another framework's memory and threads.

use crate::support::{awkward_graph, numbers, random};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use sunstar::binding::{Block, Loan, Threads};
use sunstar::{nn::*, *};

const VERTICES: usize = 6000;
const WIDTH: usize = 32;

/// These bytes, `offset` past a multiple of 64. The block holds `token` for as long as it lives.
fn block(bytes: &[u8], offset: usize, token: &Arc<()>) -> Block {
    let mut owner = vec![0xff; bytes.len() + 128];
    let start = owner.as_ptr().align_offset(64) + offset;
    owner[start..][..bytes.len()].copy_from_slice(bytes);
    // SAFETY: the block owns these bytes.
    unsafe { Block::new(owner[start..].as_mut_ptr() as u64, bytes.len(), (owner, token.clone())) }
}

struct Job {
    device: Device,
    vjp: Vjp,
    state: State,
    x: Vec<f32>,
    inputs: Inputs,
}

impl Job {
    fn new(threads: usize) -> Self {
        let program = Program::trace(|t| {
            let all = t.vertices("all");
            t.output("y", GcnConv::new(WIDTH).apply(t, t.edges("g", all, all), all.input("x", [WIDTH])));
        });
        let (program, device) = (program.unwrap(), Device::cpu_with_threads(threads));
        let x: Vec<f32> = random(VERTICES * WIDTH, 1).into_iter().map(|x| x as f32).collect();
        let inputs = Inputs::new().graph("g", &awkward_graph(VERTICES, 3000, 0));
        let inputs = inputs.tensor("x", &Tensor::new(&device, [VERTICES, WIDTH], &x).unwrap());
        let (vjp, state) = (program.vjp(&["y"], &["x", "lin.weight"]).unwrap(), program.init(&device, 0).unwrap());
        Self { device, vjp, state, x, inputs }
    }

    /// The output and the gradients.
    fn run(&self, inputs: &Inputs) -> Result<Vec<Tensor>> {
        let (outputs, pullback) = self.vjp.forward(&self.state, inputs, Mode::Eval)?;
        Ok([pullback.backward(&outputs)?, outputs].concat())
    }
}

fn contents(tensors: &[Tensor]) -> Vec<Vec<f64>> {
    tensors.iter().map(numbers).collect()
}

#[test]
fn lent_memory_holds_every_result_at_any_alignment() {
    let expected = contents(&Job::new(1).run(&Job::new(1).inputs).unwrap());
    for offset in [0, 4, 20] {
        let (job, token, starts) = (Job::new(1), Arc::new(()), Arc::new(Mutex::new(Vec::new())));
        let (held, noted) = (Arc::downgrade(&token), starts.clone());
        let loan = Loan::default().allocator(move |bytes| {
            let mut owner = vec![0xffu8; bytes + 128];
            let start = (owner.as_mut_ptr() as u64).next_multiple_of(64) + offset as u64;
            noted.lock().unwrap().push(start..start + bytes as u64);
            // SAFETY: the block owns these bytes.
            Some(unsafe { Block::new(start, bytes, (owner, held.upgrade())) })
        });
        let x = block(bytemuck::cast_slice(&job.x), offset, &token);
        let x = Tensor::lent(&job.device, [VERTICES, WIDTH], DType::F32, x).unwrap();
        assert_eq!(x.address() % 64, offset as u64);
        let (before, inputs) = (job.device.peak_bytes(), job.inputs.clone().tensor("x", &x).lend(loan));
        let found = job.run(&inputs).unwrap();
        assert_eq!(contents(&found), expected);
        assert!(found.iter().all(|result| starts.lock().unwrap().iter().any(|lent| lent.contains(&result.address()))));
        // The device holds only the graph's scales, which outlive the call.
        assert!(job.device.peak_bytes() - before < VERTICES * WIDTH);
        drop((found, inputs, x));
        assert_eq!(Arc::strong_count(&token), 1, "a block was not given back");
    }
}

#[test]
fn memory_that_does_not_fit_is_refused() {
    let (job, token) = (Job::new(1), Arc::new(()));
    let lent = |rows: usize, offset| Tensor::lent(&job.device, [rows], DType::F32, block(&[0; 8], offset, &token));
    assert!(lent(2, 2).unwrap_err().to_string().contains("are not aligned elements of f32"));
    assert!(lent(3, 0).unwrap_err().to_string().contains("2 elements do not fill"));
    let short = Loan::default().allocator(|bytes| Some(block(&vec![0; bytes - 1], 0, &Arc::new(()))));
    for loan in [Loan::default().allocator(|_| None), short] {
        assert_eq!(job.run(&job.inputs.clone().lend(loan)).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}

/// Says that it has three threads, and starts `started`.
struct Scoped {
    started: usize,
    runs: AtomicUsize,
}

impl Threads for Scoped {
    fn count(&self) -> usize {
        3
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        self.runs.fetch_add(1, Relaxed);
        std::thread::scope(|scope| (0..self.started).for_each(|_| _ = scope.spawn(work)));
    }
}

#[test]
fn lent_threads_give_the_same_bits_however_many_take_part() {
    let job = Job::new(1);
    let expected = contents(&job.run(&job.inputs).unwrap());
    for started in [0, 3, 7] {
        let threads = Arc::new(Scoped { started, runs: AtomicUsize::new(0) });
        let found = job.run(&job.inputs.clone().lend(Loan::default().threads(threads.clone()))).unwrap();
        assert_eq!(contents(&found), expected);
        assert!(threads.runs.load(Relaxed) > 0);
    }
}
