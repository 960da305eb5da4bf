//! Sunstar in another's process: inside a thread pool, and after a fork.

use crate::support::*;
use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use sunstar::*;

const VERTICES: usize = 1000;
const DEGREE: usize = 16;
const WIDTH: usize = 32;

/// A sum over neighbours that is large enough to be shared among threads.
struct Sum {
    program: Program,
    state: State,
    x: Tensor,
}

fn ring(vertices: usize) -> Graph {
    Graph::new(vertices, (0..vertices * DEGREE).map(|edge| ((edge / DEGREE + edge % DEGREE) % vertices, edge / DEGREE)))
        .unwrap()
}

impl Sum {
    fn new(device: &Device) -> Self {
        let program = Program::trace(|t| {
            let vertices = t.vertices("vertices");
            let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [WIDTH]));
            t.output("y", g.update(|v| v.in_neighbors().map(|u| u.get(x)).sum()));
        })
        .unwrap();
        let x = tensor(device, [VERTICES, WIDTH], &[1.0; VERTICES * WIDTH]);
        Self { state: program.init(device, 0).unwrap(), program, x }
    }

    fn run(&self, graph: &Graph) -> Result<Tensor> {
        self.program.run(&self.state, &Inputs::new().graph("g", graph).tensor("x", &self.x), "y")
    }

    fn is_right_on(&self, graph: &Graph) -> bool {
        self.run(graph).unwrap().to_vec::<f32>().unwrap() == [DEGREE as f32; VERTICES * WIDTH]
    }
}

/// The most calls that are under way at once, when a pool of two threads makes them all.
fn most_at_once(calls: usize, call: impl Fn() + Sync) -> usize {
    let (now, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(|| {
        (0..calls).into_par_iter().with_max_len(1).for_each(|_| {
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            call();
            now.fetch_sub(1, SeqCst);
        });
    });
    most.into_inner()
}

#[test]
fn a_call_in_a_pool_takes_none_of_its_jobs() {
    let (sum, graph) = (Sum::new(&Device::cpu_with_threads(4)), ring(VERTICES));
    assert!(most_at_once(5000, || _ = sum.run(&graph).unwrap()) <= 2);
    assert!(most_at_once(50, || assert!(sum.is_right_on(&graph))) <= 2);
    let (sampler, targets) = (Sampler::new(&ring(9000), [2]).threads(2), Vec::from_iter(0..9000));
    assert!(most_at_once(50, || _ = sampler.sample(&targets, 0).unwrap()) <= 2);
}

/// Each runs alone: a fork would catch other tests inside locks that are not Sunstar's.
#[cfg(target_os = "linux")]
mod forked {
    use super::*;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::AtomicBool;

    /// Whether `check` holds in a forked child. One that hangs is ended by its alarm.
    fn holds_in_a_child(check: impl FnOnce() -> bool) -> bool {
        // SAFETY: the child never returns to the test harness, and the status is written to a live integer.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(120);
                libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(check)).unwrap_or(false)));
            }
            child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
        }
    }

    #[test]
    fn a_child_and_its_child_get_threads_of_their_own() {
        alone(&[], || {
            let (sum, graph) = (Sum::new(&Device::cpu_with_threads(3)), ring(VERTICES));
            let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
            let works = || threads() == 1 && sum.is_right_on(&graph) && threads() == 3;
            assert!(sum.is_right_on(&graph));
            assert!(holds_in_a_child(|| works() && holds_in_a_child(works)));
            assert!(sum.is_right_on(&graph));
            assert!(holds_in_a_child(move || {
                drop(sum);
                true
            }));
        });
    }

    #[test]
    fn a_child_waits_for_no_lock_of_its_parent() {
        alone(&[], || {
            // The other thread spends its time sorting and listing the newest graph, which each child then needs.
            let (sum, is_done) = (Sum::new(&Device::cpu_with_threads(2)), AtomicBool::new(false));
            let (send, graphs) = std::sync::mpsc::sync_channel(0);
            assert!(sum.is_right_on(&ring(VERTICES)));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(SeqCst) {
                        let graph = ring(VERTICES);
                        _ = send.try_send(graph.clone());
                        sum.run(&graph).unwrap();
                    }
                });
                let all_hold = graphs.iter().take(200).all(|graph| holds_in_a_child(|| sum.is_right_on(&graph)));
                is_done.store(true, SeqCst);
                assert!(all_hold);
            });
        });
    }

    #[test]
    fn a_child_samples_and_is_refused_its_parents_loader() {
        alone(&[], || {
            let (sampler, targets) = (Sampler::new(&ring(9000), [2]).threads(2), Vec::from_iter(0..9000));
            let edges = || Vec::from_iter(sampler.sample(&targets, 1).unwrap().blocks[0].edges());
            let load = || sampler.loader(&targets, 10, 0, 0..20, |_, _| Ok(())).unwrap();
            let (expected, mut loader) = (edges(), load());
            loader.next().unwrap().unwrap();
            assert!(holds_in_a_child(|| edges() == expected && load().flatten().count() == 20));
            assert!(holds_in_a_child(|| {
                loader.next().unwrap().unwrap_err().to_string().contains("forked") && loader.next().is_none()
            }));
            assert_eq!(loader.flatten().count(), 19);
        });
    }

    #[test]
    #[ignore = "needs a GPU, or the simulated one that tests/run sets up"]
    fn cuda_is_refused_in_a_child() {
        alone(&[], || {
            let (sum, graph) = (Sum::new(&Device::cuda(0).unwrap()), ring(VERTICES));
            assert!(sum.is_right_on(&graph));
            assert!(holds_in_a_child(|| {
                let errors = [sum.run(&graph).err(), sum.x.to_vec::<f32>().err(), Device::cuda(0).err()];
                errors.iter().all(|error| error.as_ref().unwrap().to_string().contains("forked after CUDA had started"))
                    && Sum::new(&Device::best().unwrap()).is_right_on(&graph)
            }));
            assert!(sum.is_right_on(&graph));
            assert!(holds_in_a_child(move || {
                drop((sum, graph));
                true
            }));
        });
    }
}
