//! Takes away indices that nothing uses, and then the loops and blocks that this leaves idle.

use crate::codegen::tree::{Base, Expr, Stmt, Var};
use rustc_hash::FxHashSet;

/// Returns the variables that the body takes from outside.
pub(super) fn prune(body: &mut Vec<Stmt>) -> FxHashSet<Var> {
    let (mut used, mut kept) = (FxHashSet::default(), Vec::new());
    for mut stmt in std::mem::take(body).into_iter().rev() {
        let mut inside: FxHashSet<Var> = stmt.bodies().into_iter().flat_map(prune).collect();
        let is_used = match &stmt {
            Stmt::Loop(each) => inside.remove(&each.var),
            _ => stmt.defines().is_some_and(|var| used.remove(&var)),
        };
        let is_index =
            matches!(&stmt, Stmt::Let(var, _) if !matches!(var.base, Base::Real | Base::Narrow | Base::Wide));
        let bodies = stmt.bodies();
        if is_index && !is_used || !bodies.is_empty() && bodies.iter().all(|inner| inner.is_empty()) {
            continue;
        }
        used.extend(inside);
        if let Stmt::Load(_, access) | Stmt::Store(access, _) = &stmt {
            used.insert(access.row);
        }
        for value in stmt.expressions_mut() {
            value.any(&mut |part| {
                used.extend(if let Expr::Var(var) = part { Some(*var) } else { None });
                false
            });
        }
        match stmt {
            Stmt::Block(inner) if inner.iter().all(|stmt| stmt.defines().is_none()) => {
                kept.extend(inner.into_iter().rev())
            }
            stmt => kept.push(stmt),
        }
    }
    *body = match &mut kept[..] {
        [Stmt::Block(inner)] => std::mem::take(inner),
        _ => kept.into_iter().rev().collect(),
    };
    used
}
