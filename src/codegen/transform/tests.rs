//! Trees that no program builds yet, and that a transform must still keep the meaning of.

use super::*;
use crate::base::DType;
use crate::codegen::tree::{Access, Base, EDGE, Expr, Form, Loop, Moves, OWN, Over, VECTOR, Var, walk};
use crate::graph::IndexMap;
use crate::ir::NodeId;
use crate::schedule::{Index, Place, RowId};

const LIST: Var = Var::new("list", Base::U32).in_form(Form::Reads);
const ROW: Var = Var::new("r", Base::Row);

fn over_edges(body: Vec<Stmt>) -> Stmt {
    Stmt::Loop(Loop::new(Over::Edges, EDGE, 0, OWN, body))
}

fn uses(value: impl Into<Expr>) -> Stmt {
    Stmt::Do(value.into())
}

#[test]
fn a_constant_is_folded_only_where_nothing_hides_it() {
    let hiding = Stmt::Block(vec![Stmt::Let(VECTOR, OWN.into()), uses(VECTOR)]);
    let looping = Loop::unrolled(VECTOR, 2, vec![uses(VECTOR)]);
    let once = Loop::unrolled(VECTOR, 1, vec![uses(VECTOR)]);
    let mut body = vec![Stmt::Let(VECTOR, 7.into()), hiding.clone(), looping.clone(), once, uses(VECTOR)];
    tidy(&mut body);
    assert_eq!(body, [hiding, looping, uses(0), uses(7)]);
}

#[test]
fn an_index_is_pruned_if_only_one_that_hides_it_is_used() {
    let (outer, looping) = (Stmt::Let(VECTOR, OWN.into()), Loop::unrolled(VECTOR, 2, vec![uses(VECTOR)]));
    let mut body = vec![outer.clone(), looping.clone()];
    tidy(&mut body);
    assert_eq!(body, std::slice::from_ref(&looping));

    let needed = vec![outer, looping, uses(VECTOR)];
    body = needed.clone();
    tidy(&mut body);
    assert_eq!(body, needed);
}

#[test]
fn a_row_is_hoisted_unless_the_loop_changes_what_it_reads() {
    let cursor = Var::new("cursor", Base::Position).array(1);
    let (row, step) = (Stmt::Let(ROW, LIST.at(cursor.at(0))), Stmt::Assign(cursor.at(0), cursor.at(0) + 1));
    let mut body = vec![over_edges(vec![row.clone(), uses(ROW)])];
    hoist::hoist(&mut body);
    assert_eq!(body, [row.clone(), over_edges(vec![uses(ROW)])]);

    let moving = vec![over_edges(vec![row, uses(ROW), step])];
    body = moving.clone();
    hoist::hoist(&mut body);
    assert_eq!(body, moving);
}

#[test]
fn no_choice_prefetches_past_the_padding_of_a_list() {
    let (node, row, index) = (NodeId::new(0), RowId::new(0), Index::default());
    let place = Place { node, dtype: DType::F32, row, row_size: 1, index, is_residue: false };
    let table = Var::new("table", Base::Element(DType::F32)).in_form(Form::Reads);
    let access = Access { table, row: ROW, place, element: 0.into(), moves: Moves::One, may_be_absent: false };
    let load = Stmt::Load(Var::new("v", Base::Narrow), access);
    let mut body = vec![over_edges(vec![Stmt::Let(ROW, LIST.at(EDGE)), load])];
    let (target, lanes) = (Target::cpu(16), 4);
    let choices = crate::target::Loops { prefetch_edges: [1000, 2000], ..Choices::of(&target).loops };
    let (holds_wide, holds_loads, has_idle_lanes) = (true, false, false);
    let layout = Layout {
        lanes,
        group: 1,
        chunks: 1,
        vectors: 1,
        holds_wide,
        holds_loads,
        has_idle_lanes,
        counts_all_edges: false,
    };
    prefetch::prefetch(&mut body, 1, layout, &target, &choices);
    let last = LIST.at(EDGE + IndexMap::PADDING);
    assert!(walk(&body).any(|stmt| matches!(stmt, Stmt::Do(fetch) if fetch.any(&mut |part| *part == last))));
}
