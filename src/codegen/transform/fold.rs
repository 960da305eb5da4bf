//! Takes away loops that run once, and indices that are constants. A compiler would too, but people read kernels.

use crate::codegen::tree::{Base, Expr, Loop, Stmt, Var, binary};

pub(super) fn fold(body: &mut Vec<Stmt>, known: &[(Var, Expr)]) {
    let mut known = known.to_vec();
    for mut stmt in std::mem::take(body) {
        stmt.expressions_mut().into_iter().for_each(|value| substitute(value, &known));
        if let Stmt::Loop(each) = &mut stmt
            && each.trips() == Some(1)
        {
            let Loop { var, begin, body, .. } = each;
            body.insert(0, Stmt::Let(*var, begin.clone()));
            stmt = Stmt::Block(std::mem::take(body));
        }
        // What a statement defines hides what was known of that name: from here on, or for a loop within it.
        let visible = known.iter().filter(|(var, _)| Some(*var) != stmt.defines()).cloned().collect::<Vec<_>>();
        stmt.bodies().into_iter().for_each(|inner| fold(inner, &visible));
        if !matches!(stmt, Stmt::Loop(_)) {
            known = visible;
        }
        match stmt {
            Stmt::Let(var, value @ Expr::Int(_)) if var.base != Base::Row => known.push((var, value)),
            stmt => body.push(stmt),
        }
    }
}

fn substitute(value: &mut Expr, known: &[(Var, Expr)]) {
    value.parts_mut().iter_mut().for_each(|part| substitute(part, known));
    *value = match std::mem::replace(value, 0.into()) {
        Expr::Var(var) => known.iter().find(|(known, _)| *known == var).map_or(var.into(), |(_, value)| value.clone()),
        Expr::Binary(operator, pair) => {
            let [a, b] = *pair;
            binary(operator, a, b)
        }
        other => other,
    };
}
