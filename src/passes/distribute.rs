//! Distributes a program over ranks, each of which owns some vertices and the edges into them.
//!
//! ```text
//! src x             ->  src (halo x)
//! sum.src e         ->  return.sum (sum.src e)
//! y * return.sum s  ->  return.sum (halo y * s)      if y follows from the graph: it spares a pass over the table
//! sum.all x         ->  allreduce.sum (sum.all x)    and so for all that leads to rows which every rank has
//! pair degree.pair  ->  pick(src (sum.src one_hot))  if a pair's rows lie on several ranks
//! keep              ->  global keep                  a row draws what it would draw in the whole graph
//! ```
//!
//! It comes after all other passes, so nothing differentiates an exchange or moves work across one.

use super::builder::Builder;
use super::rebuild::{Goal, rebuild};
use crate::base::{Error, Result, Shape};
use crate::ir::{Binary, Exchange, Fold, Ir, MapId, MapKind, NodeId, Op, Reduction, SetId, SetKind, Sets, Type};

/// The program that one rank runs, when `vertices` and all edges among them are divided.
pub(crate) fn distribute(source: &Goal, vertices: SetId) -> Result<Goal> {
    check_sets(source, vertices)?;
    let mut builder = Builder::new(&source.ir, Vec::new());
    let part = Part { vertices, halo: builder.ir.declared.sets.add_halo(vertices) };
    let mut refused = None;
    let uses = source.ir.use_counts(&source.ir.ancestors(source.results.iter().copied()), &source.results);
    let varies = source.ir.varies();
    let results = rebuild(source, &mut builder, |b, visit| {
        let (op, ty, args) = (source.ir[visit.id].op, source.ir[visit.id].ty, visit.args);
        match op {
            Op::Keep { .. } if is_divided(b.ir.sets(), ty.set) => {
                let global = b.map(MapKind::Global(ty.set));
                let keep = b.node(op, &[], Some(Type { set: b.ir.sets().map(global).to, ..ty }));
                b.gather(global, keep)
            }
            Op::Gather(map) => {
                let counted = source.ir[source.ir[visit.id].args[0]].op == Op::Degree(map);
                let frequencies = if counted { part.frequencies(b, map) } else { None };
                frequencies.unwrap_or_else(|| part.gather(b, map, args[0]))
            }
            Op::Aggregate(reduction, map) => part.aggregate(b, reduction, map, args[0]),
            Op::Degree(map) => part.degree(b, map),
            // Not in the forward pass, where a harmless infinite y would turn a rank's empty sum to NaN. The ranks' parts
            // of one sum are no difference of the user's, and a y that follows from the graph is of modest size.
            Op::Binary(Binary::Mul) if b.origin.backward => {
                let operands = &source.ir[visit.id].args;
                let fits = |&sum: &usize| uses[operands[sum].index()] == 1 && !varies[operands[1 - sum].index()];
                let scaled = (0..2).filter(fits).find_map(|sum| part.scaled_return(b, args[sum], args[1 - sum]));
                scaled.unwrap_or_else(|| visit.copy(b))
            }
            Op::Matmul { map, .. } | Op::Outer(map) if part.reads_ids_of_sources(b.ir.sets(), map) => {
                refused = Some(source.ir.source_line(b.origin.line).clone());
                b.intern(op, args, ty)
            }
            Op::Outer(map) => {
                let local = visit.copy(b);
                part.combine(b, Fold::Sum, map, local)
            }
            _ => visit.copy(b),
        }
    });
    if let Some(line) = refused {
        let error = Error::input("a matrix that is picked by the id of an edge's source cannot be used across ranks");
        return Err(error.help("multiply at the vertices, or give the ids as an input of the edges").at(line));
    }
    builder.ir.verify("distribute")?;
    Ok(Goal { ir: builder.ir, results })
}

/// Refuses other sets of vertices and edges, since nothing says which rank has which of their rows.
fn check_sets(Goal { ir, results }: &Goal, vertices: SetId) -> Result<()> {
    let live = ir.ancestors(results.iter().copied());
    for node in ir.ids().filter(|node| live[node.index()]) {
        if let Some(set) = sets_of(ir, node).find(|&set| !is_known(ir.sets(), set, vertices)) {
            let (set, vertices) = (ir.sets().name(set), ir.sets().name(vertices));
            return Err(Error::input(format!("{set} cannot be used with a partitioned graph"))
                .help(format!("across ranks, a call may use only {vertices}, edges among them, and shared values"))
                .at(ir.source_line(ir[node].origin.line).clone()));
        }
    }
    Ok(())
}

fn sets_of(ir: &Ir, node: NodeId) -> impl Iterator<Item = SetId> {
    let maps = ir.sets().with_parts(ir[node].op.map()).into_iter().map(|map| ir.sets().map(map));
    maps.flat_map(|map| [map.from, map.to]).chain([ir[node].ty.set])
}

fn is_known(sets: &Sets, set: SetId, vertices: SetId) -> bool {
    match *sets.set(set) {
        SetKind::Vertices(_) | SetKind::Prefix { .. } => set == vertices,
        SetKind::Edges { src, dst, .. } => src == vertices && dst == vertices,
        SetKind::Looped { base, .. } => is_known(sets, base, vertices),
        _ => true,
    }
}

/// Whether each rank has its own rows of a set, and not a copy of all.
fn is_divided(sets: &Sets, set: SetId) -> bool {
    match *sets.set(set) {
        SetKind::Shared | SetKind::Fixed(_) => false,
        SetKind::Pairs(map, _) | SetKind::Sorted(map) => is_divided(sets, sets.map(map).from),
        _ => true,
    }
}

struct Part {
    vertices: SetId,
    halo: SetId,
}

impl Part {
    fn gather(&self, b: &mut Builder, map: MapId, table: NodeId) -> NodeId {
        if let Some((first, second)) = self.legs(b, map) {
            let between = self.gather(b, second, table);
            return self.gather(b, first, between);
        }
        let table = if b.ir.sets().map(map).to == self.halo { self.with_halo(b, table) } else { table };
        b.node(Op::Gather(map), &[table], None)
    }

    /// The exchange goes under the views, so that it is as narrow as can be, and serves all views of a table.
    fn with_halo(&self, b: &mut Builder, mut table: NodeId) -> NodeId {
        let mut views = Vec::new();
        while matches!(b[table].op, Op::Reshape | Op::Expand) && !b.is_shared(table) {
            views.push((b[table].op, b[table].ty));
            table = b[table].args[0];
        }
        if !b.is_shared(table) {
            views.push((Op::Exchange(Exchange::Halo), b[table].ty));
        }
        views.into_iter().rfold(table, |table, (op, ty)| b.node(op, &[table], Some(Type { set: self.halo, ..ty })))
    }

    fn scaled_return(&self, b: &mut Builder, sum: NodeId, scale: NodeId) -> Option<NodeId> {
        let (returned @ Op::Exchange(Exchange::Return(Fold::Sum)), local) = b.head(sum)? else { return None };
        (b.shape(scale).size() == 1 && b.shape(scale).rank() <= b.shape(sum).rank()).then(|| {
            let scale = self.with_halo(b, scale);
            let product = b.binary(Binary::Mul, scale, local);
            b.node(returned, &[product], Some(b[sum].ty))
        })
    }

    fn aggregate(&self, b: &mut Builder, reduction: Reduction, map: MapId, rows: NodeId) -> NodeId {
        if let Some((first, second)) = self.legs(b, map) {
            let between = self.aggregate(b, reduction, first, rows);
            return self.aggregate(b, reduction, second, between);
        }
        let local = b.node(Op::Aggregate(reduction, map), &[rows], None);
        // The greatest of the ranks' shifts is a shift for all their rows.
        self.combine(b, if let Reduction::Fold(fold) = reduction { fold } else { Fold::Max }, map, local)
    }

    fn degree(&self, b: &mut Builder, map: MapId) -> NodeId {
        if let Some((first, second)) = self.legs(b, map) {
            let between = self.degree(b, first);
            return self.aggregate(b, Reduction::SUM, second, between);
        }
        let local = b.node(Op::Degree(map), &[], None);
        self.combine(b, Fold::Sum, map, local)
    }

    /// For each edge, how many have its id and its end, if one rank cannot count them. Pairs are not exchanged, so
    /// the counts go by way of a row for each vertex, with an element for each id.
    fn frequencies(&self, b: &mut Builder, to_pair: MapId) -> Option<NodeId> {
        let MapKind::ToPair(pairs) = b.kind(to_pair) else { return None };
        let sets = b.ir.sets();
        let &SetKind::Pairs(ids, end) = sets.set(pairs) else { return None };
        let bound_set = sets.map(ids).to;
        let &SetKind::Fixed(bound) = sets.set(bound_set) else { return None };
        if sets.map(end).to != self.halo && !self.reads_ids_of_sources(sets, ids) {
            return None;
        }
        let all = b.node(Op::Iota, &[], Some(Type { set: SetId::SHARED, shape: Shape::new(&[bound]) }));
        let each = b.node(Op::Reshape, &[all], Some(Type { set: bound_set, shape: Shape::ONE }));
        let own = self.gather(b, ids, each);
        let one_hot = b.binary(Binary::Eq, all, own);
        let counts = self.aggregate(b, Reduction::SUM, end, one_hot);
        let counts = self.gather(b, end, counts);
        let chosen = b.mul(one_hot, counts);
        Some(b.node(Op::Reduce(Fold::Sum, 0), &[chosen], None))
    }

    /// Completes what was reduced by `map` from this rank's rows alone.
    fn combine(&self, b: &mut Builder, fold: Fold, map: MapId, local: NodeId) -> NodeId {
        let (sets, ty) = (b.ir.sets(), b[local].ty);
        if ty.set == self.halo {
            b.node(Op::Exchange(Exchange::Return(fold)), &[local], Some(Type { set: self.vertices, ..ty }))
        } else if is_divided(sets, sets.map(map).from) && !is_divided(sets, ty.set) {
            b.node(Op::Exchange(Exchange::AllReduce(fold)), &[local], Some(ty))
        } else {
            local
        }
    }

    /// The two maps of a composition that must be taken one at a time, with an exchange on the way.
    fn legs(&self, b: &Builder, map: MapId) -> Option<(MapId, MapId)> {
        let MapKind::Then(first, second) = b.kind(map) else { return None };
        self.reads_ids_of_sources(b.ir.sets(), map).then_some((first, second))
    }

    /// Whether a map goes on from the sources of edges, though a rank has the ids of its own vertices only.
    fn reads_ids_of_sources(&self, sets: &Sets, map: MapId) -> bool {
        let goes_on = |map| matches!(sets.map(map).kind, MapKind::Then(first, _) if sets.map(first).to == self.halo);
        sets.with_parts([map]).into_iter().any(goes_on)
    }
}
