//! Chooses which loops over a row's vectors are unrolled. Only then can the arrays that they index be registers.

use crate::codegen::tree::{Base, Expr, Form, Loop, Over, Stmt, VECTOR, replace_loops, walk};
use crate::target::Loops;

pub(super) fn unroll(body: &mut Vec<Stmt>, choices: &Loops) {
    replace_loops(body, Over::Vectors, &mut |mut outer| {
        let inner = walk(&outer.body).filter_map(over_vectors);
        let vectors: usize = inner.chain([&outer]).filter_map(Loop::trips).product();
        let is_value = |stmt: &&Stmt| stmt.defines().is_some_and(|var| (var.base, var.form) == (Base::Wide, Form::One));
        let is_small = walk(&outer.body).filter(is_value).count() <= choices.unrolled_values;
        let is_whole = vectors <= choices.unrolled && (is_small || walk(&outer.body).any(feeds_a_sum));
        mark(&mut outer, is_whole, choices);
        vec![Stmt::Loop(outer)]
    });
}

fn mark(each: &mut Loop, is_whole: bool, choices: &Loops) {
    let is_innermost = !walk(&each.body).any(|stmt| over_vectors(stmt).is_some());
    let is_short = is_innermost && each.trips().is_some_and(|trips| trips <= choices.short);
    each.unrolled.get_or_insert(is_whole || is_short);
    replace_loops(&mut each.body, Over::Vectors, &mut |mut inner| {
        mark(&mut inner, is_whole, choices);
        vec![Stmt::Loop(inner)]
    });
}

fn over_vectors(stmt: &Stmt) -> Option<&Loop> {
    if let Stmt::Loop(each @ Loop { over: Over::Vectors, .. }) = stmt { Some(each) } else { None }
}

/// Whether it updates a vector of an array from its own last value.
fn feeds_a_sum(stmt: &Stmt) -> bool {
    let Stmt::Assign(place @ Expr::At(pair), value) = stmt else { return false };
    pair[1] == VECTOR.into() && value.any(&mut |part| part == place)
}
