//! Edges while they are being read, and the two changes that a user can ask for.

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
        fn keep<T>(column: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            column.retain(|_| kept.next() == Some(&true));
        }
        let kept: Vec<bool> = self.src.iter().zip(&self.dst).map(|(u, v)| u != v).collect();
        keep(&mut self.src, &kept);
        keep(&mut self.dst, &kept);
        self.weights.iter_mut().for_each(|column| keep(column, &kept));
        self.relations.iter_mut().for_each(|column| keep(column, &kept));
        self.splits.iter_mut().for_each(|column| keep(column, &kept));
    }

    /// Adds each edge's reverse and merges duplicates, leaving the edges sorted by source and then destination.
    ///
    /// A merged edge has the largest weight, since a sum would double a graph that was symmetric already, and the
    /// earliest split. Edges of different relations stay apart.
    pub fn make_undirected(&mut self, vertices: usize) -> Result<()> {
        limits::check(self.len() * 2, MAX_ROWS, "edges")?;
        if self.weights.is_none() && self.relations.is_none() && self.splits.is_none() {
            (self.src, self.dst) = self.merged(vertices, |end, _| end, |&end| end, |_, _| ());
            return Ok(());
        }
        let (mut weights, relations, mut splits) = (self.weights.take(), self.relations.take(), self.splits.take());
        let key = |&(end, edge): &(u32, u32)| (end, relations.as_ref().map(|column| column[edge as usize]));
        let merge = |(_, kept): (u32, u32), (_, other): (u32, u32)| {
            let (kept, other) = (kept as usize, other as usize);
            weights.iter_mut().for_each(|column| column[kept] = column[kept].max(column[other]));
            splits.iter_mut().for_each(|column| column[kept] = column[kept].min(column[other]));
        };
        let (src, items) = self.merged(vertices, |end, edge| (end, edge), key, merge);
        let origins = || items.iter().map(|&(_, edge)| edge as usize);
        self.weights = weights.map(|column| origins().map(|edge| column[edge]).collect());
        self.relations = relations.map(|column| origins().map(|edge| column[edge]).collect());
        self.splits = splits.map(|column| origins().map(|edge| column[edge]).collect());
        (self.src, self.dst) = (src, items.iter().map(|&(end, _)| end).collect());
        Ok(())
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
