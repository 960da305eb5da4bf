//! Edges while they are being read, and the two changes that a user can ask for.

use super::features::Features;
use super::labels::Labels;
use super::limits;
use super::split::Split;
use crate::base::Result;
use crate::graph::MAX_ROWS;

/// Columns of equal length.
#[derive(Clone, Default)]
pub struct Edges {
    pub src: Vec<u32>,
    pub dst: Vec<u32>,
    pub weights: Option<Vec<f32>>,
    pub relations: Option<Vec<i64>>,
    pub splits: Option<Vec<Split>>,
    pub times: Option<Vec<i64>>,
    pub features: Option<Features>,
    pub labels: Option<Labels>,
}

impl Edges {
    pub fn len(&self) -> usize {
        self.src.len()
    }

    pub fn push(&mut self, source: u32, destination: u32) {
        self.src.push(source);
        self.dst.push(destination);
    }

    pub fn renumber(&mut self, new: impl Fn(u32) -> u32) {
        self.src.iter_mut().chain(&mut self.dst).for_each(|end| *end = new(*end));
    }

    pub fn move_last_to_front(&mut self) {
        self.src.rotate_right(1);
        self.dst.rotate_right(1);
        self.weights.iter_mut().for_each(|column| column.rotate_right(1));
        self.relations.iter_mut().for_each(|column| column.rotate_right(1));
    }

    pub fn drop_loops(&mut self) {
        let kept: Vec<usize> = (0..self.len()).filter(|&edge| self.src[edge] != self.dst[edge]).collect();
        [&mut self.src, &mut self.dst].into_iter().for_each(|ends| take(ends, &kept));
        self.take_values(&kept);
    }

    /// Adds each edge's reverse and merges duplicates, leaving the edges sorted by source and then destination.
    ///
    /// A merged edge has the largest weight, since a sum would double a graph that was symmetric already, and the
    /// earliest split. Edges that differ in anything else stay apart.
    pub fn make_undirected(&mut self, vertices: usize) -> Result<()> {
        limits::check(self.len() * 2, MAX_ROWS, "edges")?;
        let mut ends =
            Self { src: std::mem::take(&mut self.src), dst: std::mem::take(&mut self.dst), ..Self::default() };
        let Self { weights, relations, splits, times, features, labels, .. } = self;
        if let (None, None, None, None, None, None) = (&weights, &relations, &splits, &times, &features, &labels) {
            (self.src, self.dst) = ends.merged(vertices, |end, _| end, |&end| end, |_, _| ());
            return Ok(());
        }
        let (features, labels) = (features.as_ref(), labels.as_ref());
        let key = |&(end, edge): &(u32, u32)| {
            let [relation, time] = [&relations, &times].map(|all| all.as_ref().map(|all| all[edge as usize]));
            let row = features.map(|all| bytemuck::cast_slice::<f32, u32>(all.row(edge as usize)));
            (end, relation, time, row, labels.map(|all| all.get(edge as usize)))
        };
        let merge = |(_, kept): (u32, u32), (_, other): (u32, u32)| {
            let (kept, other) = (kept as usize, other as usize);
            weights.iter_mut().for_each(|column| column[kept] = column[kept].max(column[other]));
            splits.iter_mut().for_each(|column| column[kept] = column[kept].min(column[other]));
        };
        let (src, items) = ends.merged(vertices, |end, edge| (end, edge), key, merge);
        self.take_values(&Vec::from_iter(items.iter().map(|&(_, edge)| edge as usize)));
        (self.src, self.dst) = (src, items.iter().map(|&(end, _)| end).collect());
        Ok(())
    }

    /// Leaves in each column but the ends the values of these edges.
    fn take_values(&mut self, edges: &[usize]) {
        self.weights.iter_mut().for_each(|column| take(column, edges));
        self.relations.iter_mut().chain(&mut self.times).for_each(|column| take(column, edges));
        self.splits.iter_mut().for_each(|column| take(column, edges));
        self.features = self.features.take().and_then(|features| features.take(edges.iter().copied()));
        self.labels =
            self.labels.take().map(|all| Labels::new(edges.iter().map(|&edge| all.get(edge)), all.names.clone()));
    }

    /// Lists an `item(other end, edge)` at both ends of each edge, keeps one for each `key` at each vertex, and
    /// returns their vertices and the items. A counting sort does it in the least memory.
    fn merged<T: Copy + Default, K: Ord>(
        &mut self,
        vertices: usize,
        item: impl Fn(u32, u32) -> T,
        key: impl Fn(&T) -> K,
        mut merge: impl FnMut(T, T),
    ) -> (Vec<u32>, Vec<T>) {
        let mut next = vec![0u32; vertices + 1];
        self.src.iter().chain(&self.dst).for_each(|&end| next[end as usize + 1] += 1);
        (0..vertices).for_each(|vertex| next[vertex + 1] += next[vertex]);
        let mut items = vec![T::default(); self.len() * 2];
        for (edge, (u, v)) in std::mem::take(&mut self.src).into_iter().zip(std::mem::take(&mut self.dst)).enumerate() {
            for (here, there) in [(u, v), (v, u)] {
                items[next[here as usize] as usize] = item(there, edge as u32);
                next[here as usize] += 1;
            }
        }
        let (mut sources, mut start) = (Vec::with_capacity(items.len()), 0);
        for (vertex, end) in next[..vertices].iter().map(|&end| end as usize).enumerate() {
            items[start..end].sort_unstable_by_key(&key);
            for at in start..end {
                let kept = sources.len();
                if at > start && key(&items[kept - 1]) == key(&items[at]) {
                    merge(items[kept - 1], items[at]);
                } else {
                    items[kept] = items[at];
                    sources.push(vertex as u32);
                }
            }
            start = end;
        }
        items.truncate(sources.len());
        (sources, items)
    }
}

fn take<T: Copy>(column: &mut Vec<T>, rows: &[usize]) {
    *column = rows.iter().map(|&row| column[row]).collect();
}
