//! CUDA's frame around a kernel: each thread finds its item, its head and its columns.
//!
//! `ss_kernel(args..., const uint4 *items, u64 count, u64 merging, Slot *slots)` is launched with threads for `count`
//! items. A sweep's items are one level of a `WorkList`; a row kernel's are its rows.

mod threads;

pub(super) use threads::Threads;

use super::arg::Arg;
use super::build::{Builder, Defined, MERGING, SLOT, STATE, Walk};
use super::launch::Launch;
use super::tree::{Base, Expr, Form, Function, HEAD, Helper, Loop, Module, OWN, Operator, Stmt, VECTOR, Var};
use super::tree::{binary, call, equal, less};
use crate::graph::{WorkOrder, WorkStyle};
use crate::ir::Ir;
use crate::schedule::{Domain, Kernel, Stage};
use crate::target::Choices;
use threads::{SLOTS, THREAD};

const ITEMS: Var = Var::new("items", Base::Record("uint4")).in_form(Form::Reads);
const COUNT: Var = Var::new("count", Base::U64);
const ITEM: Var = Var::new("item", Base::U64);
/// Which of the threads that share an item's edges this is.
const WALKER: Var = Var::new("walker", Base::Int);

pub(super) fn build(ir: &Ir, kernel: &Kernel, threads: &Threads, choices: &Choices) -> (Module, Launch) {
    let mut builder = Builder::new(ir, kernel, threads);
    find_place(&mut builder, threads, choices.loops.block);
    if let Domain::Sweep(_) = kernel.domain {
        sweep(&mut builder, threads);
    } else {
        builder.bind(OWN, ITEM);
        builder.block(&builder.sinks(Stage::Before), &mut Defined::default(), None);
    }

    let (fields, parameters) = (builder.fields(), [builder.parameters(), vec![ITEMS, COUNT, MERGING, SLOTS]].concat());
    let reads_lists = builder.args.iter().any(|arg| matches!(arg, Arg::Order(_) | Arg::Column { .. }));
    let order = if threads.walkers == 1 && reads_lists { WorkOrder::Interleaved } else { WorkOrder::ByDegree };
    let part =
        if kernel.walks_groups(ir) { choices.work.part } else { choices.work.total_part * threads.walkers as u32 };
    let launch = Launch {
        args: builder.args,
        style: WorkStyle { part, fan_in: choices.work.fan_in, order },
        slot_bytes: slot_numbers(&fields, threads) * kernel.real.size(),
        scratch_bytes: 0,
        shared_groups: None,
        cost: 0,
        threads_per_item: threads.per_item(),
    };
    let slot = fields.iter().map(|&field| threads.slot_field(field)).collect();
    let entry = Function { name: Helper::Kernel.into(), returns: None, parameters, body: builder.body };
    (Module { records: vec![("State", fields), ("Slot", slot)], functions: vec![entry] }, launch)
}

fn slot_numbers(fields: &[Var], threads: &Threads) -> usize {
    let (layout, wide) = (threads.layout, fields.iter().filter(|field| field.base == Base::Wide).count());
    let each_head = fields.len() - wide + wide * layout.vectors * layout.lanes * threads.threads;
    (threads.frame.heads * each_head).next_multiple_of(if wide > 0 { layout.lanes } else { 1 })
}

fn find_place(builder: &mut Builder<'_>, threads: &Threads, block: usize) {
    let thread = Expr::Builtin("blockIdx.x").cast(Base::U64) * block + Expr::Builtin("threadIdx.x");
    let thread = builder.bind(Var::new("thread", Base::U64), thread);
    builder.bind(ITEM, thread / threads.per_item());
    builder.push(Stmt::when(binary(Operator::AtLeast, ITEM, COUNT), vec![Stmt::Return(None)]));
    let within = builder.bind(Var::new("within", Base::U32), thread % threads.per_item());
    builder.bind(THREAD, within % threads.threads);
    builder.bind(WALKER, within / threads.threads % threads.walkers);
    builder.bind(HEAD, within / (threads.threads * threads.walkers));
}

fn sweep(builder: &mut Builder<'_>, threads: &Threads) {
    let work = builder.bind(Var::new("work", ITEMS.base), ITEMS.at(ITEM));
    let (begin, end) = (Var::new("begin", Base::Position), Var::new("end", Base::Position));
    for (var, word) in [(OWN, "x"), (begin, "y"), (end, "z"), (SLOT, "w")] {
        builder.bind(var, Expr::Var(work).field(Var::new(word, Base::U32)));
    }
    builder.push(Stmt::Declare(STATE, None));
    let is_shared = threads.walkers > 1;
    let range = [if is_shared { begin + WALKER } else { begin.into() }, end.into()];
    builder.reduce(&Walk {
        range,
        step: threads.walkers,
        stretch: None,
        is_first: is_shared.then(|| equal(WALKER, 0)),
    });
    if is_shared {
        (0..threads.walkers.ilog2()).for_each(|level| merge_walkers(builder, threads, threads.threads << level));
        builder.push(Stmt::when(less(0, WALKER), vec![Stmt::Return(None)]));
    }
    builder.finish(&STATE.into(), |builder| builder.block(&builder.sinks(Stage::After), &mut Defined::default(), None));
}

/// Merges the state of the thread `step` away.
fn merge_walkers(builder: &mut Builder<'_>, threads: &Threads, step: usize) {
    let (other, mask) = (Var { name: "other", ..STATE }, call!(Helper::GroupMask, threads.threads * threads.walkers));
    let body = builder.nested(|builder| {
        builder.push(Stmt::Declare(other, None));
        for sum in builder.accumulators() {
            let [theirs, ours] = [other, STATE].map(|state| builder.field(Some(&state.into()), sum));
            let shuffle = Stmt::Assign(theirs, call!(Helper::Exchange, mask.clone(), ours, step));
            // Idle lanes take part too, so this is not the loop that skips them.
            let is_wide = builder.accumulator(sum).base == Base::Wide;
            builder.push(if is_wide { Loop::unrolled(VECTOR, threads.layout.vectors, vec![shuffle]) } else { shuffle });
        }
        builder.merge(|builder, sum| builder.field(Some(&other.into()), sum));
    });
    builder.push(Stmt::Block(body));
}
