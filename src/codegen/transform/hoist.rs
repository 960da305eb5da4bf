//! Lifts row numbers and dropout's keys out of a loop over edges, if they are the same for every edge.
//!
//! The scheduler has done so for values. NVRTC would load a key again for each edge.
//!
//! Invariant: a row's or a key's name means one thing in a kernel, so lifting it hides nothing.

use crate::codegen::tree::{Base, Expr, Over, Stmt, Var, replace_loops, walk};
use rustc_hash::FxHashSet;

pub(super) fn hoist(body: &mut Vec<Stmt>) {
    replace_loops(body, Over::Edges, &mut |mut each| {
        let mut varying = walk(&each.body).filter_map(changes).chain([each.var]).collect();
        let mut lifted = Vec::new();
        lift(&mut each.body, &mut varying, &mut lifted);
        lifted.push(Stmt::Loop(each));
        lifted
    });
}

/// Every row that a kernel names exists or is tested, so these reads are safe even where the loop has no edge.
fn lift(body: &mut Vec<Stmt>, varying: &mut FxHashSet<Var>, lifted: &mut Vec<Stmt>) {
    body.retain_mut(|stmt| match stmt {
        Stmt::Let(var @ Var { base: Base::Row | Base::U32 | Base::Record(_), .. }, value)
            if !value.any(&mut |part| matches!(part, Expr::Var(used) if varying.contains(used))) =>
        {
            lifted.extend(varying.remove(var).then(|| stmt.clone()));
            false
        }
        _ => {
            stmt.bodies().into_iter().for_each(|inner| lift(inner, varying, lifted));
            true
        }
    });
}

/// The variable that a statement defines, or of which it assigns all or a part.
fn changes(stmt: &Stmt) -> Option<Var> {
    let Stmt::Assign(place, _) = stmt else { return stmt.defines() };
    let mut first = None;
    place.any(&mut |part| {
        first = if let Expr::Var(var) = part { Some(*var) } else { None };
        first.is_some()
    });
    first
}
