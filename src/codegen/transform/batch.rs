//! Takes a loop's edges a few at a time: all their row numbers, then all their loads, then the arithmetic.

use super::prune::prune;
use crate::base::DType;
use crate::codegen::mapping::Layout;
use crate::codegen::tree::{Base, Callee, EDGE, Expr, Form, Helper, Loop, Over, Stmt, VECTOR, Var};
use crate::codegen::tree::{call, less, replace_loops, walk};
use crate::target::Loops;
use std::collections::BTreeSet;

/// A batch's first edge, and which of its edges a loop is at.
const BASE: Var = Var::new("base", Base::Position);
const TURN: Var = Var::new("u", Base::Position);

pub(super) fn batch(body: &mut Vec<Stmt>, real: DType, layout: Layout, choices: &Loops) {
    replace_loops(body, Over::Edges, &mut |mut each| {
        let mut loads: Vec<Var> = walk(&each.body).filter_map(loaded).filter(|_| layout.holds_wide).collect();
        loads.sort_by_key(|load| load.number);
        let batch = Batch { edges: in_flight(&each.body, &loads, real, layout, choices), step: each.step, layout };
        let rows: Vec<Stmt> = each.body.extract_if(.., |stmt| defined_row(stmt).is_some()).collect();

        let listed: Vec<Var> = rows.iter().filter_map(|row| batch.listed(row)).map(|(row, _)| row).collect();
        let (mut outside, mut inside) = (Vec::new(), Vec::new());
        let numbers = rows.iter().flat_map(|row| batch.number_row(row, &each, &mut outside, &mut inside)).collect();
        inside.extend(loads.iter().map(|&load| Stmt::Declare(batch.buffer(load), None)));
        let rows: Vec<Stmt> =
            rows.iter().filter_map(defined_row).map(|row| Stmt::Let(row, batch.rows(row).at(TURN))).collect();
        let loading = rows.iter().cloned().chain(loads.iter().flat_map(|&load| batch.only(&each.body, load))).collect();
        batch.read_buffers(&mut each.body, &loads);
        inside.extend([numbers, loading].map(|phase| batch.for_edges(&each.end, phase)));
        batch.share_draws(&mut each.body, &listed, &mut inside);
        inside.push(batch.for_edges(&each.end, rows.into_iter().chain(std::mem::take(&mut each.body)).collect()));
        outside.push(Stmt::Loop(Loop { var: BASE, step: batch.edges * batch.step, body: inside, ..each }));
        outside
    });
}

/// As many edges as there are registers for.
fn in_flight(body: &[Stmt], loads: &[Var], real: DType, layout: Layout, choices: &Loops) -> usize {
    let numbers = |load: &Var| if load.base == Base::Wide { layout.vectors * layout.lanes } else { 1 };
    let registers = loads.iter().map(numbers).sum::<usize>() * real.size() / 4;
    // Accumulators, and the target's own rows.
    let resident: usize = prune(&mut body.to_vec()).iter().filter(|var| var.base == Base::Wide).map(numbers).sum();
    let room = choices.load_registers.min(choices.loop_registers.saturating_sub(resident * real.size() / 4));
    let is_copy = |stmt: &&Stmt| matches!(stmt, Stmt::Let(_, Expr::At(_)));
    let computed = walk(body).filter(|stmt| !is_copy(stmt)).filter_map(Stmt::defines).filter(|var| var.name == "v");
    let values: BTreeSet<Option<usize>> = computed.chain(loads.iter().copied()).map(|var| var.number).collect();
    if loads.is_empty() || values.len() > choices.batched_values {
        return 1;
    }
    1 << (room / registers).clamp(1, choices.in_flight).ilog2()
}

fn loaded(stmt: &Stmt) -> Option<Var> {
    if let Stmt::Load(var, _) = stmt { Some(*var) } else { None }
}

fn defined_row(stmt: &Stmt) -> Option<Var> {
    stmt.defines().filter(|var| var.base == Base::Row)
}

struct Batch {
    edges: usize,
    step: usize,
    layout: Layout,
}

impl Batch {
    fn for_edges(&self, end: &Expr, body: Vec<Stmt>) -> Stmt {
        let edge = Stmt::Let(EDGE, BASE + TURN * self.step);
        Loop::unrolled(TURN, self.edges, vec![edge, Stmt::when(less(EDGE, end.clone()), body)])
    }

    fn rows(&self, row: Var) -> Var {
        Var { name: "rows", ..row }.array(self.edges)
    }

    fn buffer(&self, load: Var) -> Var {
        let vectors = if load.base == Base::Wide { self.layout.vectors } else { 0 };
        Var { name: "loaded", form: Form::Array([self.edges, vectors, 0]), ..load }
    }

    /// Where a thread takes consecutive edges, their list is interleaved, and one load brings a number for each.
    fn listed(&self, stmt: &Stmt) -> Option<(Var, Var)> {
        stmt.listed_row().filter(|_| self.step == 1)
    }

    /// Takes the hashes of `listed` rows out of a body, to be made for the whole batch `before` it.
    fn share_draws(&self, body: &mut [Stmt], listed: &[Var], before: &mut Vec<Stmt>) {
        for stmt in body {
            stmt.bodies().into_iter().for_each(|inner| self.share_draws(inner, listed, before));
            if let Stmt::Let(draw, value) = stmt
                && let Expr::Call(Callee::Helper(Helper::RowKey), args) = value
                && let [key, site, Expr::Var(row)] = &args[..]
                && listed.contains(row)
            {
                let draws = Var { name: "draws", ..*draw }.array(self.edges);
                if !before.contains(&Stmt::Declare(draws, None)) {
                    let all = call!(Helper::RowKeys, key.clone(), site.clone(), self.rows(*row), draws);
                    before.extend([Stmt::Declare(draws, None), Stmt::Do(all)]);
                }
                *value = draws.at(TURN);
            }
        }
    }

    /// What finds one edge's row and keeps it. Adds what that needs `outside` the loop, and `inside` it for a batch.
    fn number_row(&self, stmt: &Stmt, each: &Loop, outside: &mut Vec<Stmt>, inside: &mut Vec<Stmt>) -> Vec<Stmt> {
        let row = defined_row(stmt).expect("this defines a row");
        inside.push(Stmt::Declare(self.rows(row), None));
        let Some((_, list)) = self.listed(stmt) else {
            return vec![stmt.clone(), Stmt::Assign(self.rows(row).at(TURN), row.into())];
        };
        let reader = Var { name: "list", base: Base::Record("List"), ..row };
        outside.push(Stmt::Declare(reader, Some(call!(Helper::OpenList, list, each.begin.clone(), each.end.clone()))));
        inside.push(Stmt::Do(call!(Helper::Take, reader, BASE, self.rows(row))));
        vec![Stmt::Let(row, self.rows(row).at(TURN))]
    }

    /// A body cut down to one load, which goes to its buffer, and the loops and indices around it.
    fn only(&self, body: &[Stmt], load: Var) -> Vec<Stmt> {
        let mut kept = Vec::new();
        for stmt in body {
            if loaded(stmt) == Some(load) {
                let buffer = self.buffer(load).at(TURN);
                let keep = match (load.base, load.form) {
                    (Base::Wide, Form::One) => Stmt::Assign(buffer.at(VECTOR), load.into()),
                    (Base::Wide, _) => Loop::unrolled(
                        VECTOR,
                        self.layout.vectors,
                        vec![Stmt::Assign(buffer.at(VECTOR), load.at(VECTOR))],
                    ),
                    _ => Stmt::Assign(buffer, load.into()),
                };
                kept.extend([stmt.clone(), keep]);
            } else if walk(std::slice::from_ref(stmt)).any(|inner| loaded(inner) == Some(load)) {
                let mut around = stmt.clone();
                around.bodies().into_iter().for_each(|inner| *inner = self.only(inner, load));
                kept.push(around);
            } else if matches!(stmt, Stmt::Let(Var { base: Base::Int | Base::Index, .. }, _)) {
                kept.push(stmt.clone());
            }
        }
        kept
    }

    fn read_buffers(&self, body: &mut [Stmt], loads: &[Var]) {
        for stmt in body {
            stmt.bodies().into_iter().for_each(|inner| self.read_buffers(inner, loads));
            let Some(load) = loaded(stmt).filter(|load| loads.contains(load)) else { continue };
            let buffer = self.buffer(load).at(TURN);
            *stmt = match (load.base, load.form) {
                (Base::Wide, Form::One) => Stmt::Let(load, buffer.at(VECTOR)),
                (Base::Wide, _) => Stmt::Let(load.in_form(Form::Writes), buffer),
                _ => Stmt::Let(load, buffer),
            };
        }
    }
}
