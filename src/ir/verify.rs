//! The typing rules, and the verifier that holds a whole graph to them.

use super::{Exchange, Ir, NodeId, Op, SetId, SetKind, Type};
use crate::base::{Error, Result, Shape};

impl Ir {
    /// Checks that operands precede their users and that each node has the type that its operator gives it.
    pub fn verify(&self, after: &str) -> Result<()> {
        for id in self.ids() {
            let node = &self[id];
            let found = match node.args.iter().all(|&arg| arg < id) {
                true => infer(self, node.op, &node.args, Some(node.ty)),
                false => None,
            };
            if found != Some(node.ty) {
                let context: Vec<String> =
                    node.args.iter().filter(|&&arg| arg < id).map(|&arg| self.line(arg)).collect();
                let message = format!("ill-typed after {after}:\n{}\n{}  <-- here", context.join("\n"), self.line(id));
                return Err(Error::internal(message));
            }
        }
        Ok(())
    }
}

/// The type of `op` on `args`, or `None` if they do not fit. Operators that choose their type must be given it.
pub(crate) fn infer(ir: &Ir, op: Op, args: &[NodeId], given: Option<Type>) -> Option<Type> {
    let sets = ir.sets();
    let types: smallvec::SmallVec<[Type; 3]> = args.iter().map(|&arg| ir[arg].ty).collect();
    let shared = |shape| Type { set: SetId::SHARED, shape };
    let require = |holds: bool| holds.then_some(());
    match (op, &types[..]) {
        (Op::Leaf(leaf), []) => Some(ir.leaf(leaf).ty),
        (Op::Const(_) | Op::Training, []) => Some(shared(Shape::ONE)),
        (Op::Table(table), []) => Some(shared(Shape::new(&[ir.declared.tables[table as usize].len()]))),
        (Op::Iota, []) => given.filter(|ty| ty.set == SetId::SHARED),
        (Op::Degree(map), []) => Some(Type { set: sets.map(map).to, shape: Shape::ONE }),
        (Op::Keep { .. }, []) => given,

        (Op::Unary(_) | Op::Cast(_) | Op::Detach | Op::Separable | Op::Anchor(_), &[x]) => Some(x),
        (Op::Residue, &[x]) => matches!(ir[args[0]].op, Op::Leaf(_)).then_some(x),
        (Op::Binary(_), &[a, b]) => broadcast(a, b),
        (Op::Select, &[condition, a, b]) => broadcast(condition, a).and_then(|ty| broadcast(ty, b)),

        (Op::Expand, &[x]) => given.filter(|&ty| x.shape.size() == 1 && x.set == SetId::SHARED || expands(x, ty)),
        (Op::Reshape, &[x]) => given.filter(|&ty| reshapes(ir, x, ty)),
        (Op::Transpose(a, b), &[x]) => {
            let (a, b) = (a.into(), b.into());
            require(a < b && b < x.shape.rank())?;
            Some(Type { shape: x.shape.with(a, x.shape.dim(b)).with(b, x.shape.dim(a)), ..x })
        }
        (Op::Slice { axis, start }, &[x]) => {
            let (axis, length) = (axis.into(), given?.shape.dim(axis.into()));
            require(axis < x.shape.rank() && start as usize + length <= x.shape.dim(axis))?;
            Some(Type { shape: x.shape.with(axis, length), ..x })
        }
        (Op::Concat(axis), &[first, ..]) => {
            let axis = axis.into();
            let alike = |ty: &Type| ty.set == first.set && ty.shape.with(axis, 1) == first.shape.with(axis, 1);
            require(axis < first.shape.rank() && types.iter().all(alike))?;
            Some(Type { shape: first.shape.with(axis, types.iter().map(|ty| ty.shape.dim(axis)).sum()), ..first })
        }
        (Op::Reduce(_, axis), &[x]) => {
            require(usize::from(axis) < x.shape.rank())?;
            Some(Type { shape: x.shape.with(axis.into(), 1), ..x })
        }

        (Op::Gather(map), &[x]) => (x.set == sets.map(map).to).then_some(Type { set: sets.map(map).from, ..x }),
        (Op::Pick, &[table, ids]) => {
            (sets.is_fixed(table.set) && ids.shape.size() == 1).then_some(Type { set: ids.set, ..table })
        }
        (Op::Aggregate(_, map), &[x]) => (x.set == sets.map(map).from).then_some(Type { set: sets.map(map).to, ..x }),
        (Op::Matmul { map, transposed }, &[x, w]) => {
            let (inner, outer) = if transposed { (1, 0) } else { (0, 1) };
            require(x.set == sets.map(map).from && w.set == sets.map(map).to)?;
            require(w.shape.rank() == 2 && x.shape.rank() > 0 && x.shape.last() == w.shape.dim(inner))?;
            Some(Type { shape: x.shape.with_last(w.shape.dim(outer)), ..x })
        }
        (Op::Outer(map), &[a, b]) => {
            require(a.set == sets.map(map).from && a.set == b.set && a.shape.with_last(1) == b.shape.with_last(1))?;
            Some(Type { set: sets.map(map).to, shape: Shape::new(&[a.shape.last(), b.shape.last()]) })
        }
        (Op::Exchange(exchange), &[x]) => given.filter(|&to| exchanges(ir, exchange, x, to)),
        (Op::Grad, &[y, x]) => (y.set == SetId::SHARED && y.shape.size() == 1).then_some(x),
        _ => None,
    }
}

fn broadcast(a: Type, b: Type) -> Option<Type> {
    let set = match (a.set, b.set) {
        (SetId::SHARED, set) | (set, SetId::SHARED) => set,
        (left, right) => (left == right).then_some(left)?,
    };
    Some(Type { set, shape: a.shape.broadcast(b.shape)? })
}

fn expands(from: Type, to: Type) -> bool {
    (from.set == to.set || from.set == SetId::SHARED)
        && (from.shape.size() == 1 || from.shape.broadcast(to.shape) == Some(to.shape))
}

/// A reshape keeps the elements and their order. It may trade a shared value's first axis for a `Fixed` set of rows.
fn reshapes(ir: &Ir, from: Type, to: Type) -> bool {
    let elements = |ty: Type| match *ir.sets().set(ty.set) {
        SetKind::Shared => Some(ty.shape.size()),
        SetKind::Fixed(rows) => Some(rows * ty.shape.size()),
        _ => None,
    };
    match from.set == to.set {
        true => from.shape.size() == to.shape.size(),
        false => elements(from).is_some() && elements(from) == elements(to),
    }
}

fn exchanges(ir: &Ir, exchange: Exchange, from: Type, to: Type) -> bool {
    let sets_fit = match exchange {
        Exchange::Halo => *ir.sets().set(to.set) == SetKind::Halo(from.set),
        Exchange::Return(_) => *ir.sets().set(from.set) == SetKind::Halo(to.set),
        Exchange::AllReduce(_) => from.set == to.set,
    };
    sets_fit && from.shape == to.shape
}
