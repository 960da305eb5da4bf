//! What each operator means, in `f64`. It shares no code with the kernels.

use super::device::Call;
use crate::base::{DType, Error, Result, hash};
use crate::graph::NONE;
use crate::ir::{Fold, Ir, MapId, MapKind, NodeId, Op, Reduction};
use ndarray::{Array2, ArrayD, ArrayView2, Axis, Ix2, IxDyn, Slice, Zip};

/// The rows, and then the axes of a row.
pub(super) type Table = ArrayD<f64>;

pub(super) fn evaluate(ir: &Ir, node: NodeId, args: &[&Table], call: &Call) -> Result<Table> {
    let (ty, sets) = (ir[node].ty, ir.sets());
    let rows = call.binding.count(sets, ty.set)?;
    let dims = IxDyn(&[vec![rows], ty.shape.dims()].concat());
    let from = |numbers: Vec<f64>| shaped(dims.clone(), numbers);
    let in_order = |table: &Table| from(table.iter().copied().collect());
    let targets = |map: MapId| targets(ir, map, call);
    let wide = |arg: usize| broadcast(args[arg], &dims);
    Ok(match ir[node].op {
        Op::Leaf(leaf) => {
            let memory = call.leaves[leaf.index()].as_ref().ok_or_else(|| Error::internal("a leaf was not given"))?;
            let dtype: DType = ir.leaf(leaf).dtype;
            from(memory.on_host().chunks(dtype.size()).map(|bytes| dtype.read(bytes)).collect())?
        }
        Op::Residue => {
            let Op::Leaf(leaf) = ir[ir[node].args[0]].op else { return Err(Error::internal("a residue of no leaf")) };
            let bytes = call.leaves[leaf.index()].iter().flat_map(|memory| memory.on_host().as_chunks().0);
            from(bytes.map(|&x| i128::from(i64::from_ne_bytes(x))).map(|x| (x - x as f64 as i128) as f64).collect())?
        }
        Op::Const(bits) => Table::from_elem(dims, f64::from_bits(bits)),
        Op::Table(table) => from(ir.declared.tables[table as usize].to_vec())?,
        Op::Iota => from((0..ty.shape.size()).map(|index| index as f64).collect())?,
        Op::Degree(map) if matches!(sets.map(map).kind, MapKind::Inflow(_)) => {
            from(call.binding.map(sets, map)?.offsets().windows(2).map(|run| f64::from(run[1] - run[0])).collect())?
        }
        Op::Degree(map) => {
            let mut degrees = vec![0.0; rows];
            targets(map)?.into_iter().for_each(|target| degrees[target as usize] += 1.0);
            from(degrees)?
        }
        Op::Keep { site, threshold } => {
            let row = |row: u32| {
                let key = hash::row_key(call.key, site, row);
                (0..ty.shape.size() as u32).map(move |column| f64::from(hash::draw(key, column) >= threshold))
            };
            from((0..rows as u32).flat_map(row).collect())?
        }

        Op::Unary(f) => args[0].mapv(|x| f.apply(x)),
        Op::Binary(f) => Zip::from(&wide(0)).and(&wide(1)).map_collect(|&a, &b| f.apply(a, b)),
        Op::Select => {
            Zip::from(&wide(0)).and(&wide(1)).and(&wide(2)).map_collect(|&c, &a, &b| if c != 0.0 { a } else { b })
        }
        Op::Cast(dtype) => args[0].mapv(|x| dtype.round(x)),

        Op::Expand => wide(0),
        Op::Reshape => in_order(args[0])?,
        Op::Transpose(a, b) => {
            let mut swapped = args[0].clone();
            swapped.swap_axes(usize::from(a) + 1, usize::from(b) + 1);
            swapped
        }
        Op::Slice { axis, start } => {
            let range = start as usize..start as usize + ty.shape.dim(axis.into());
            args[0].slice_axis(row_axis(axis), Slice::from(range)).to_owned()
        }
        Op::Concat(axis) => {
            let views: Vec<_> = args.iter().map(|table| table.view()).collect();
            ndarray::concatenate(row_axis(axis), &views).map_err(|cause| Error::internal(cause.to_string()))?
        }
        Op::Reduce(fold, axis) => args[0]
            .fold_axis(row_axis(axis), fold.identity(), |&a, &b| fold.binary().apply(a, b))
            .insert_axis(row_axis(axis)),

        Op::Gather(map) => {
            let mut gathered = Table::zeros(dims);
            for (mut row, target) in gathered.outer_iter_mut().zip(targets(map)?).filter(|(_, target)| *target != NONE)
            {
                row.assign(&args[0].index_axis(Axis(0), target as usize));
            }
            gathered
        }
        Op::Pick => {
            let mut picked = Table::zeros(dims);
            for (mut row, &id) in picked.outer_iter_mut().zip(args[1]) {
                if (0.0..args[0].shape()[0] as f64).contains(&id) {
                    row.assign(&args[0].index_axis(Axis(0), id as usize));
                }
            }
            picked
        }
        Op::Aggregate(reduction, map) => {
            let (start, join) = match reduction {
                Reduction::Fold(fold) => (fold.identity(), fold.binary()),
                Reduction::Shift => (f64::MIN, Fold::Max.binary()),
            };
            let mut reduced = Table::from_elem(dims, start);
            for (row, target) in args[0].outer_iter().zip(targets(map)?) {
                reduced.index_axis_mut(Axis(0), target as usize).zip_mut_with(&row, |a, &b| *a = join.apply(*a, b));
            }
            reduced
        }
        Op::Matmul { map, transposed } => {
            let product = |(row, target): (usize, u32)| {
                let matrix = matrix(args[1], target as usize);
                let matrix: ArrayView2<'_, f64> = if transposed { matrix.t() } else { matrix.view() };
                self::matrix(args[0], row).dot(&matrix).into_iter()
            };
            from(targets(map)?.into_iter().enumerate().flat_map(product).collect())?
        }
        Op::Outer(map) => {
            let mut sums = vec![Array2::zeros((ty.shape.dim(0), ty.shape.dim(1))); rows];
            for (row, target) in targets(map)?.into_iter().enumerate() {
                let (a, b) = (matrix(args[0], row), matrix(args[1], row));
                ndarray::linalg::general_mat_mul(1.0, &a.t(), &b, 1.0, &mut sums[target as usize]);
            }
            from(sums.into_iter().flatten().collect())?
        }
        Op::Exchange(exchange) => {
            from(super::exchange::interpret(exchange, args[0].iter(), ty.shape.size(), rows, &call.binding)?)?
        }
        op @ (Op::Training | Op::Detach | Op::Separable | Op::Anchor(_) | Op::Grad) => {
            return Err(Error::internal(format!("{op:?} was left")));
        }
    })
}

pub(super) fn shaped(dims: IxDyn, numbers: Vec<f64>) -> Result<Table> {
    Table::from_shape_vec(dims, numbers).map_err(|cause| Error::internal(cause.to_string()))
}

pub(super) fn targets(ir: &Ir, map: MapId, call: &Call) -> Result<Vec<u32>> {
    match ir.sets().map(map).kind {
        MapKind::All(set) => Ok(vec![0; call.binding.count(ir.sets(), set)?]),
        _ => call.binding.map(ir.sets(), map).map(|map| map.targets().to_vec()),
    }
}

fn row_axis(axis: u8) -> Axis {
    Axis(usize::from(axis) + 1)
}

/// Broadcasts a shared row, axes of length 1, and a lone element of any rank.
pub(super) fn broadcast(table: &Table, dims: &IxDyn) -> Table {
    use ndarray::Dimension;
    let mut own = table.shape().to_vec();
    own.resize(dims.ndim(), 1);
    let table = table.to_shape(own).expect("only a lone element changes its rank");
    table.broadcast(dims.clone()).expect("the verifier has checked the shapes").to_owned()
}

/// One row, as a matrix of its last axis.
fn matrix(table: &Table, row: usize) -> ndarray::CowArray<'_, f64, Ix2> {
    let (row, last) = (table.index_axis(Axis(0), row), table.shape()[table.ndim() - 1]);
    let shape = (row.len() / last, last);
    match row.clone().into_shape_with_order(shape) {
        Ok(view) => view.into(),
        Err(_) => Array2::from_shape_vec(shape, row.iter().copied().collect()).expect("the sizes are equal").into(),
    }
}
