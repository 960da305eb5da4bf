//! The CPU's frame around a kernel: one call for each piece of work, which loops over its rows and groups of heads.
//!
//! `void ss_kernel(const u64 *args, const u32 item[4], u64 merging, State *slots, State *scratch)`
//!
//! A sweep's item is one of a `WorkList`. A row kernel's is `[_, begin, end, _]`: rows, or for one shared row, groups
//! of heads.

mod lanes;
mod shuffles;

pub(super) use lanes::Lanes;

use super::arg::Arg;
use super::build::{Builder, Defined, MERGING, SLOT, STATE, UNIT, Walk};
use super::launch::Launch;
use super::tree::{Base, Expr, Form, Function, HEAD, Helper, Module, NONE, OWN, Over, Stmt, Var};
use super::tree::{both, callees, choose, equal};
use crate::graph::{WorkOrder, WorkStyle};
use crate::ir::{Ir, MapId, SetId};
use crate::schedule::{Domain, Kernel, Stage};
use crate::target::Choices;
use lanes::{FIRST_HEAD, GROUP, SLOTS};

const TARGET: Var = Var::new("target", Base::Position);
const BEGIN: Var = Var::new("begin", Base::Position);
const END: Var = Var::new("end", Base::Position);
const SCRATCH: Var = Var::new("scratch", STATE.base).in_form(Form::Writes);

pub(super) fn build(ir: &Ir, kernel: &Kernel, lanes: &Lanes, choices: &Choices) -> (Module, Launch) {
    let mut builder = Builder::new(ir, kernel, lanes);
    let fields = builder.fields();
    let vectors: usize =
        fields.iter().map(|field| if field.base == Base::Wide { lanes.layout.vectors } else { 1 }).sum();
    let state_bytes = vectors * lanes.layout.lanes * kernel.real.size();
    builder.accumulates_in_state = state_bytes > choices.loops.stack_bytes;
    match kernel.domain {
        Domain::Rows(set) => rows(&mut builder, lanes, set),
        Domain::Sweep(map) => {
            // Sums that are too wide for the stack have no second copy to start afresh in.
            let stretch = (!builder.accumulates_in_state).then_some(choices.work.stretch);
            sweep(&mut builder, lanes, map, stretch, state_bytes * lanes.layout.lanes <= choices.loops.stack_bytes)
        }
    }

    let mut functions: Vec<Function> =
        callees(&builder.body).into_iter().filter_map(|name| lanes.shuffling(name)).collect();
    functions.extend(entry(builder.parameters(), builder.body));
    let part = if kernel.walks_groups(ir) { choices.work.part } else { choices.work.total_part };
    let launch = Launch {
        args: builder.args,
        style: WorkStyle { part, fan_in: choices.work.fan_in, order: WorkOrder::Runs },
        slot_bytes: state_bytes * lanes.groups(),
        scratch_bytes: if builder.accumulates_in_state { state_bytes } else { 0 },
        shared_groups: (kernel.domain == Domain::Rows(SetId::SHARED)).then_some(lanes.groups()),
        cost: cost(kernel),
        threads_per_item: 1,
    };
    (Module { records: vec![("State", fields)], functions }, launch)
}

/// The body as a function of its own, whose tables can be `restrict`, and the entry point that unpacks its words.
fn entry(tables: Vec<Var>, body: Vec<Stmt>) -> [Function; 2] {
    let (args, item) =
        (Var::new("args", Base::U64).in_form(Form::Reads), Var::new("item", Base::U32).in_form(Form::Reads));
    let words = tables.iter().enumerate().map(|(at, table)| Expr::Cast(table.base, table.form, Box::new(args.at(at))));
    let passed = [MERGING, SLOTS, SCRATCH];
    let run = Expr::Call(
        Helper::Run.into(),
        words.chain((0..4).map(|at| item.at(at))).chain(passed.map(Expr::Var)).collect(),
    );
    let function = |name: Helper, parameters, body| Function { name: name.into(), returns: None, parameters, body };
    [
        function(Helper::Run, [&tables[..], &[TARGET, BEGIN, END, SLOT], &passed].concat(), body),
        function(Helper::Kernel, [&[args, item][..], &passed].concat(), vec![Stmt::Do(run)]),
    ]
}

/// About how many vector operations a row takes.
fn cost(kernel: &Kernel) -> usize {
    let wide = kernel.frame().heads * kernel.frame().width.div_ceil(8);
    8 + kernel.instrs.iter().map(|each| if each.class.wide { wide } else { 1 }).sum::<usize>()
}

fn rows(builder: &mut Builder<'_>, lanes: &Lanes, set: SetId) {
    let (sinks, mut defined, piece) = (builder.sinks(Stage::Before), Defined::default(), [BEGIN.into(), END.into()]);
    if set == SetId::SHARED {
        for_groups(builder, piece, |builder| builder.block(&sinks, &mut defined, None));
    } else if builder.gains_from_tiles(&sinks, &defined) {
        builder.for_tiles(Over::Other, piece, |builder| {
            for_groups(builder, all(lanes), |builder| builder.tiled_block(OWN, &sinks, &defined))
        });
    } else {
        builder.repeat(Over::Other, OWN, piece, 1, |builder| {
            for_groups(builder, all(lanes), |builder| builder.block(&sinks, &mut defined, None))
        });
    }
}

/// An item is a run of whole targets, or else one part of one target, or slots of it to merge.
fn sweep(builder: &mut Builder<'_>, lanes: &Lanes, map: MapId, stretch: Option<usize>, fits_a_tile: bool) {
    let (offsets, after) = (builder.parameter(Arg::Offsets(map)), builder.sinks(Stage::After));
    let is_run = builder.bind(Var::new("is_run", Base::Int), both(equal(MERGING, 0), equal(SLOT, NONE)));
    let either = |builder: &mut Builder<'_>, name, in_run: Expr, otherwise: Expr| -> Expr {
        builder.bind(Var::new(name, Base::Position), choose(is_run, in_run, otherwise)).into()
    };
    let targets =
        [either(builder, "start", BEGIN.into(), TARGET.into()), either(builder, "stop", END.into(), TARGET + 1)];
    let reduce = |builder: &mut Builder<'_>| {
        let first = either(builder, "first", offsets.at(OWN), BEGIN.into());
        let last = either(builder, "last", offsets.at(OWN + 1), END.into());
        builder.reduce(&Walk { range: [first, last], step: 1, stretch, is_first: None });
    };

    if fits_a_tile && builder.gains_from_tiles(&after, &Defined::default()) {
        let states = Var { name: "states", ..STATE }.array(lanes.layout.lanes);
        builder.state = states.at(UNIT);
        return builder.for_tiles(Over::Other, targets, |builder| {
            for_groups(builder, all(lanes), |builder| {
                builder.push(Stmt::Declare(states, None));
                builder.for_units(OWN, reduce);
                builder.finish(&states.at(0), |builder| builder.tiled_block(OWN, &after, &Defined::default()));
            })
        });
    }
    builder.repeat(Over::Other, OWN, targets, 1, |builder| {
        for_groups(builder, all(lanes), |builder| {
            match builder.accumulates_in_state {
                true => builder.state = SCRATCH.at(0),
                false => builder.push(Stmt::Declare(STATE, None)),
            }
            reduce(builder);
            builder.finish(&builder.state.clone(), |builder| builder.block(&after, &mut Defined::default(), None));
        })
    });
}

fn all(lanes: &Lanes) -> [Expr; 2] {
    [0.into(), lanes.groups().into()]
}

fn for_groups<'a>(builder: &mut Builder<'a>, range: [Expr; 2], build: impl FnOnce(&mut Builder<'a>)) {
    builder.repeat(Over::Other, GROUP, range, 1, |builder| {
        builder.bind(FIRST_HEAD, GROUP * builder.layout.group);
        builder.bind(HEAD, FIRST_HEAD);
        build(builder);
    });
}
