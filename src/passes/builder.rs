//! Makes nodes: shares equal ones, and tries the rewrites on each.

use crate::base::{DType, Shape};
use crate::ir::{
    Args, Binary, Ir, LineId, MapId, MapKind, Node, NodeId, Op, Origin, Reduction, SetId, Type, Unary, infer,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Index;

/// How deep rewrites may call each other. Beyond it nodes are left as they are, which is always right.
const MAX_DEPTH: u32 = 48;

/// Given a node that is about to be made, an equal one, if it knows a cheaper.
pub(super) type Rule = fn(&mut Builder, Op, &[NodeId], Type) -> Option<NodeId>;

pub(super) struct Builder {
    pub ir: Ir,
    /// Given to the nodes being made.
    pub origin: Origin,
    /// How many more times the nodes being made will be differentiated.
    pub pending: u8,
    /// Whether no pass follows.
    pub is_last: bool,
    /// Vertex values whose gradient is already dropped at vertices that the map never reaches.
    pub guarded: FxHashSet<(NodeId, MapId)>,
    /// Products that are needed row by row, whatever becomes of their sums.
    pub staying: FxHashSet<NodeId>,
    rules: Vec<Rule>,
    known: FxHashMap<(Op, Args, Type), NodeId>,
    active: Vec<bool>,
    depth: u32,
}

impl Builder {
    pub fn new(source: &Ir, rules: Vec<Rule>) -> Self {
        Self {
            ir: Ir::new(source.declared.clone()),
            origin: Origin { line: LineId(0), near: None, backward: false },
            pending: 0,
            is_last: false,
            guarded: FxHashSet::default(),
            staying: FxHashSet::default(),
            rules,
            known: FxHashMap::default(),
            active: Vec::new(),
            depth: 0,
        }
    }

    /// A node with the value and type of `op` on `args`.
    pub fn node(&mut self, op: Op, args: &[NodeId], given: Option<Type>) -> NodeId {
        let ty = infer(&self.ir, op, args, given).unwrap_or_else(|| {
            let operands: Vec<String> = args.iter().map(|&arg| self.ir.line(arg)).collect();
            unreachable!("a pass made {op:?} with the type {given:?} from {operands:#?}")
        });
        let Some(node) = self.rewrite(op, args, ty) else { return self.intern(op, args, ty) };
        // The double operand may be gone, as from a slice of a concatenation, but what follows is still double.
        let is_wider = op.keeps_double() && args.iter().any(|&arg| self.ir.is_wider_than_program(arg));
        let node = if is_wider { self.in_precision(node, DType::F64) } else { node };
        self.fit(node, ty)
    }

    fn rewrite(&mut self, op: Op, args: &[NodeId], ty: Type) -> Option<NodeId> {
        // The unused side of a `select` on `training` must go even with no rewrites, or a run would need its inputs.
        if op == Op::Select
            && let Some(condition) = self.number(args[0])
        {
            return Some(args[if condition != 0.0 { 1 } else { 2 }]);
        }
        if self.depth >= MAX_DEPTH || args.is_empty() {
            return None;
        }
        self.depth += 1;
        let rewritten = (0..self.rules.len()).find_map(|at| self.rules[at](self, op, args, ty));
        let rewritten = rewritten.map(|node| self.fit(node, ty));
        self.depth -= 1;
        rewritten
    }

    /// `x`, widened or narrowed so that its users compute in `precision`.
    pub fn in_precision(&mut self, x: NodeId, precision: DType) -> NodeId {
        if self.ir.precision(x) == precision { x } else { self.node(Op::Cast(precision), &[x], None) }
    }

    /// Exactly this node, with no rewriting.
    pub fn intern(&mut self, op: Op, args: &[NodeId], ty: Type) -> NodeId {
        *self.known.entry((op, args.into(), ty)).or_insert_with(|| {
            let inherits = op.has_gradient() && args.iter().any(|arg| self.active[arg.index()]);
            self.active.push(inherits || matches!(op, Op::Anchor(_)));
            self.ir.push(Node { op, args: args.into(), ty, origin: self.origin })
        })
    }

    /// A node of this operand's type that is shared with no other.
    pub fn intern_apart(&mut self, op: Op, x: NodeId) -> NodeId {
        self.active.push(self.is_active(x));
        self.ir.push(Node { op, args: [x][..].into(), ty: self[x].ty, origin: self[x].origin })
    }

    /// Whether some gradient may flow into this node.
    pub fn is_active(&self, node: NodeId) -> bool {
        self.active[node.index()]
    }

    /// Broadcasts to `ty`.
    pub fn fit(&mut self, x: NodeId, ty: Type) -> NodeId {
        match self[x].ty {
            from if from == ty => x,
            from if from.set == ty.set && ty.shape.size() == 1 => self.reshape(x, ty.shape),
            _ => self.node(Op::Expand, &[x], Some(ty)),
        }
    }

    /// The number that a constant holds.
    pub fn number(&self, x: NodeId) -> Option<f64> {
        match self[x].op {
            Op::Const(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The operator and first operand of a node that has one.
    pub fn head(&self, x: NodeId) -> Option<(Op, NodeId)> {
        Some((self[x].op, *self[x].args.first()?))
    }

    pub fn is_shared(&self, x: NodeId) -> bool {
        self[x].ty.set == SetId::SHARED
    }

    pub fn shape(&self, x: NodeId) -> Shape {
        self[x].ty.shape
    }

    pub fn map(&mut self, kind: MapKind) -> MapId {
        self.ir.declared.sets.intern_map(kind)
    }

    pub fn kind(&self, map: MapId) -> MapKind {
        self.ir.sets().map(map).kind
    }

    /// The map and table of a read at one end of an edge.
    pub fn end_gather(&self, x: NodeId) -> Option<(MapId, NodeId)> {
        match self.head(x)? {
            (Op::Gather(map), table) if matches!(self.kind(map), MapKind::End(..)) => Some((map, table)),
            _ => None,
        }
    }

    pub fn constant(&mut self, number: f64) -> NodeId {
        self.node(Op::constant(number), &[], None)
    }

    pub fn unary(&mut self, f: Unary, x: NodeId) -> NodeId {
        self.node(Op::Unary(f), &[x], None)
    }

    pub fn binary(&mut self, f: Binary, a: impl Operand, b: impl Operand) -> NodeId {
        let args = [a.node(self), b.node(self)];
        self.node(Op::Binary(f), &args, None)
    }

    pub fn add(&mut self, a: impl Operand, b: impl Operand) -> NodeId {
        self.binary(Binary::Add, a, b)
    }

    pub fn mul(&mut self, a: impl Operand, b: impl Operand) -> NodeId {
        self.binary(Binary::Mul, a, b)
    }

    pub fn div(&mut self, a: impl Operand, b: impl Operand) -> NodeId {
        self.binary(Binary::Div, a, b)
    }

    pub fn select(&mut self, condition: NodeId, a: impl Operand, b: impl Operand) -> NodeId {
        let args = [condition, a.node(self), b.node(self)];
        self.node(Op::Select, &args, None)
    }

    pub fn reshape(&mut self, x: NodeId, shape: Shape) -> NodeId {
        if self.shape(x) == shape { x } else { self.node(Op::Reshape, &[x], Some(Type { shape, ..self[x].ty })) }
    }

    pub fn slice(&mut self, x: NodeId, axis: u8, start: usize, length: usize) -> NodeId {
        let ty = Type { shape: self.shape(x).with(axis.into(), length), ..self[x].ty };
        self.node(Op::Slice { axis, start: start as u32 }, &[x], Some(ty))
    }

    pub fn gather(&mut self, map: MapId, x: NodeId) -> NodeId {
        match self.kind(map) {
            MapKind::All(set) => self.fit(x, Type { set, ..self[x].ty }),
            _ => self.node(Op::Gather(map), &[x], None),
        }
    }

    /// The sum of each target's rows: the transpose of a gather.
    pub fn sum_by(&mut self, map: MapId, x: NodeId) -> NodeId {
        if self.ir.sets().is_injective(map) {
            let back = self.map(MapKind::Inverse(map));
            return self.gather(back, x);
        }
        let x = self.fit(x, Type { set: self.ir.sets().map(map).from, ..self[x].ty });
        self.node(Op::Aggregate(Reduction::SUM, map), &[x], None)
    }

    /// `x` with a shared matrix.
    pub fn matmul(&mut self, x: NodeId, matrix: NodeId, transposed: bool) -> NodeId {
        let map = self.map(MapKind::All(self[x].ty.set));
        self.node(Op::Matmul { map, transposed }, &[x, matrix], None)
    }

    /// `x` at the targets that `map` reaches, and `fill` at the others, where it also has no gradient.
    pub fn where_reached(&mut self, map: MapId, x: NodeId, fill: f64) -> NodeId {
        if self.ir.sets().is_onto(map) {
            return x;
        }
        let degree = self.node(Op::Degree(map), &[], None);
        let masked = self.select(degree, x, fill);
        self.reshape(masked, self.shape(x))
    }

    /// The operand of what [`Self::where_reached`] made for `map`, or else `x`.
    pub fn unguarded(&self, map: MapId, x: NodeId) -> NodeId {
        match self.head(x) {
            Some((Op::Select, degree))
                if self[degree].op == Op::Degree(map) && self[self[x].args[1]].ty == self[x].ty =>
            {
                self[x].args[1]
            }
            _ => x,
        }
    }
}

impl Index<NodeId> for Builder {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.ir[node]
    }
}

/// A node or a number.
pub(super) trait Operand {
    fn node(self, builder: &mut Builder) -> NodeId;
}

impl Operand for NodeId {
    fn node(self, _: &mut Builder) -> NodeId {
        self
    }
}

impl Operand for f64 {
    fn node(self, builder: &mut Builder) -> NodeId {
        builder.constant(self)
    }
}
