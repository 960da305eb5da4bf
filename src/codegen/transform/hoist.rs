//! Lifts row numbers and dropout's keys out of a loop over edges, if they are the same for every edge.
//!
//! The scheduler has done so for values. NVRTC would load a key again for each edge.

use crate::codegen::tree::{Base, Expr, Over, Stmt, Var, replace_loops, walk};
use rustc_hash::FxHashSet;

pub(super) fn hoist(body: &mut Vec<Stmt>) {
    replace_loops(body, Over::Edges, &mut |mut each| {
        let mut varying = walk(&each.body).filter_map(Stmt::defines).chain([each.var]).collect();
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
