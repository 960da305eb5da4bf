//! What goes wrong on one rank is an error on all, and what cannot be divided is refused.

use crate::launch::across_ranks;
use crate::support::tensor;
use sunstar::data::{Dataset, Partition};
use sunstar::mpi::{Part, World};
use sunstar::*;

across_ranks! {
    one_rank_has_bad_input: [3];
    ranks_disagree: [2];
    ranks_differ_in_a_constant_table: [2];
    a_rank_leaves: [3];
    programs_that_cannot_be_divided: [2];
    a_part_outside_its_world: [1];
}

fn ring() -> Graph {
    Graph::new(6, (0..6).map(|vertex| (vertex, (vertex + 1) % 6))).unwrap()
}

/// A program whose `total` is 6 on the ring, with its state and inputs.
fn job(part: &Part) -> (Program, State, Inputs) {
    let program = Program::trace(|t| {
        let all = t.vertices("all");
        let x = all.input("x", [1]) * t.buffer("scale", [1], Init::Const(1.0));
        let sum = t.edges("g", all, all).update(|v| v.in_neighbors().map(|u| u.get(x)).sum());
        t.output("total", sum.rows().sum());
        t.output("most", sum.rows().max());
    });
    let (program, owned) = (program.unwrap(), part.vertices().len());
    let inputs = Inputs::new().graph("g", part.graph()).tensor("x", &ones(owned));
    (program.clone(), program.init(&Device::reference(), 0).unwrap(), inputs)
}

fn ones(rows: usize) -> Tensor {
    tensor(&Device::cpu(), [rows], &vec![1.0; rows])
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it succeeded");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
}

fn one_rank_has_bad_input(world: World) {
    let (program, mut state, inputs) = job(&world.split(&ring()).unwrap());
    // Before the first call that succeeds, and after it.
    for steps in 0..2 {
        let bad = if world.rank() == 1 { inputs.clone().tensor("x", &ones(5)) } else { inputs.clone() };
        match (world.rank(), program.step(&mut state, &bad, "total")) {
            (1, result) => assert_fails(result, ErrorKind::Input, "\"x\" has 5 rows"),
            (_, result) => assert_fails(result, ErrorKind::Peer, "rank 1: \"x\" has 5 rows"),
        }
        assert_eq!(state.steps(), steps);
        assert_eq!(program.step(&mut state, &inputs, "total").unwrap().scalar().unwrap(), 6.0);
    }
    let misnamed = program.run(&state, &inputs, if world.rank() == 0 { "totl" } else { "total" });
    assert_fails(misnamed, if world.rank() == 0 { ErrorKind::Input } else { ErrorKind::Peer }, "no output \"totl\"");
    let (outputs, pullback) = program.vjp(&["total"], &["x"]).unwrap().forward(&state, &inputs, Mode::Eval).unwrap();
    let gradients = pullback.backward(&outputs[..world.rank().min(1)]);
    assert_fails(gradients, if world.rank() == 0 { ErrorKind::Input } else { ErrorKind::Peer }, "0 cotangents");
    let read = world.agree(if world.rank() == 2 { Dataset::open("absent.npz").map(drop) } else { Ok(()) });
    assert_fails(read, if world.rank() == 2 { ErrorKind::Io } else { ErrorKind::Peer }, "absent.npz");
}

fn ranks_disagree(world: World) {
    let (rank, peer) = (world.rank(), ErrorKind::Peer);
    assert_fails(world.split(&Graph::new(6 + rank, []).unwrap()), peer, "have different graphs");
    assert_fails(world.split(&Graph::new(6, [(0, rank)]).unwrap()), peer, "different graphs or partitions");
    let (program, state, inputs) = job(&world.split(&ring()).unwrap());
    let mut other = state.clone();
    other.set("scale", &tensor(&Device::cpu(), [1], &[rank as f64])).unwrap();
    assert_fails(program.run(&other, &inputs, "total"), peer, "start from different weights");
    assert_fails(program.run(&state, &inputs, ["total", "most"][rank]), peer, "differ in their program");
    let mut other = program.init(&Device::reference(), rank as u64).unwrap();
    assert_fails(program.step(&mut other, &inputs, "total"), peer, "seed or step");
    let result =
        if rank == 0 { world.all_gather(1).map(drop) } else { program.run(&state, &inputs, "total").map(drop) };
    assert_fails(result, peer, "ranks 0 and 1");
    assert_eq!(program.run(&state, &inputs, "total").unwrap().scalar().unwrap(), 6.0);
    let mut later = state.clone();
    if rank == 0 {
        later.set("scale", &tensor(&Device::cpu(), [1], &[2.0])).unwrap();
    }
    assert_fails(program.run(&later, &inputs, "total"), peer, "different weights");
}

fn ranks_differ_in_a_constant_table(world: World) {
    let part = world.split(&ring()).unwrap();
    let inputs = Inputs::new().graph("g", part.graph()).tensor("x", &ones(part.vertices().len()));
    let step = |last: f64| {
        let program = Program::trace(|t| {
            let all = t.vertices("all");
            _ = t.edges("g", all, all);
            t.output("total", (all.input("x", [1]) * t.constant([1.0, last])).rows().sum());
        })?;
        program.step(&mut program.init(&Device::reference(), 0)?, &inputs, "total")
    };
    assert_fails(step(2.0 + world.rank() as f64), ErrorKind::Peer, "differ in their program");
    assert_eq!(step(2.0).unwrap().to_vec::<f32>().unwrap(), [6.0, 12.0]);
}

fn a_rank_leaves(world: World) {
    let (program, state, inputs) = job(&world.split(&ring()).unwrap());
    if world.rank() != 1 {
        assert_fails(program.run(&state, &inputs, "total"), ErrorKind::Peer, "rank 1 has left");
        assert_fails(world.all_gather(0), ErrorKind::Peer, "rank 1 has left");
    }
}

#[test]
fn a_panic_ends_the_job() {
    let body = |world: World| {
        assert!(world.rank() != 1, "the planted fault");
        loop {
            _ = world.all_gather(0);
        }
    };
    #[cfg(not(feature = "mpi"))]
    assert!(std::panic::catch_unwind(|| World::on_threads(3, body)).is_err());
    #[cfg(feature = "mpi")]
    for job in crate::launch::rerun(concat!(module_path!(), "::a_panic_ends_the_job"), &[3], body) {
        assert!(job.status != Some(0) && job.err.contains("the planted fault"), "{}", job.err);
    }
}

fn programs_that_cannot_be_divided(world: World) {
    let (part, device) = (world.split(&ring()).unwrap(), Device::reference());
    let program = Program::trace(|t| {
        let (all, graphs) = (t.vertices("all"), t.vertices("graphs"));
        let (g, x, kind) = (t.edges("g", all, all), all.input("x", [1]), all.ids("kind", 2));
        t.output("pooled", nn::global_add_pool(t.edges("member", all, graphs), x));
        t.output("first", all.prefix("first").get(x).rows().sum());
        t.output("other", graphs.input("z", [1]).rows().sum());
        let matrices = t.param("matrices", [2, 1, 1], Init::Const(1.0));
        t.output("typed", g.map(|u, v| v.get(x).matmul(matrices.pick(u.get(kind)))));
    });
    let (program, kinds) = (program.unwrap(), Tensor::new(&device, [3], &[0i64; 3]).unwrap());
    let state = program.init(&device, 0).unwrap();
    let inputs =
        Inputs::new().graph("g", part.graph()).tensor("x", &ones(3)).tensor("kind", &kinds).tensor("z", &ones(2));
    let refuses = |inputs: &Inputs, output: &str, cause| {
        assert_fails(program.run(&state, inputs, output), ErrorKind::Input, cause)
    };
    refuses(&inputs, "first", "\"first\" cannot be used with a partitioned graph");
    refuses(&inputs, "other", "\"graphs\" cannot be used with a partitioned graph");
    refuses(&inputs, "typed", "picked by the id of an edge's source");
    let member = Graph::bipartite(3, 2, [(0, 0)]).unwrap();
    refuses(&inputs.graph("member", &member), "pooled", "\"member\" is not of that part");
    refuses(&Inputs::new().graph("member", part.graph()), "pooled", "does not lead from");

    assert_fails(world.split_by(&ring(), &Partition::from_owners([0; 6], 3).unwrap()), ErrorKind::Input, "has 3 parts");
    assert_fails(world.split_by(&ring(), &Partition::from_owners([0; 5], 2).unwrap()), ErrorKind::Input, "5 vertices");
    assert_fails(Partition::new(&member, 2), ErrorKind::Input, "cannot be partitioned");
    assert_fails(Partition::new(part.graph(), 2), ErrorKind::Input, "part already");
    assert_fails(part.select(&Dataset::builtin()), ErrorKind::Input, "the graph that was split has 6 vertices");
}

fn a_part_outside_its_world(world: World) {
    let (program, state, inputs) = job(&world.split(&ring()).unwrap());
    let run = || program.run(&state, &inputs, "total");
    assert_fails(std::thread::scope(|s| s.spawn(run).join().unwrap()), ErrorKind::Input, "only on the thread");
    drop(world);
    assert_fails(run(), ErrorKind::Input, "was dropped");
    #[cfg(feature = "mpi")]
    assert_fails(World::join(), ErrorKind::Input, "only once");
}
