//! A function from the rows of one set to the rows of another, and what kernels derive from it.

use super::memo::Memo;
use super::waves::{Reversed, WaveStyle, Waves};
use super::{Indices, NONE, WorkList, WorkStyle};
use crate::base::fork::{Lock, Once};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A checked index map. A row's *group* is the rows that share its target, in their own order.
pub(crate) struct IndexMap {
    id: u64,
    targets: Arc<Indices>,
    bound: usize,
    offsets: Once<Arc<Indices>>,
    order: Once<Arc<Indices>>,
    inverse: Once<Arc<IndexMap>>,
    sorting: Once<[Arc<IndexMap>; 2]>,
    work: Lock<Vec<(WorkStyle, Arc<WorkList>)>>,
    waves: Lock<Vec<Arc<Waves>>>,
    columns: Memo<Self, Indices>,
    compositions: Memo<Self, Self>,
    pairs: Memo<Self, Pairs>,
    pub(super) used: Lock<Option<Arc<Used>>>,
}

/// The distinct targets of several lists, which name rows of one table.
pub(crate) struct Used {
    /// The ids of the lists that it was made from.
    pub(super) lists: Vec<u64>,
    /// In rising order.
    pub rows: Vec<usize>,
    /// For each list, the place among those of the row that each entry names.
    pub places: Vec<Arc<IndexMap>>,
}

/// The distinct pairs of targets that two maps give a row, ordered by the second and then the first.
pub(crate) struct Pairs {
    pub of_row: Arc<IndexMap>,
    pub first: Arc<IndexMap>,
    pub second: Arc<IndexMap>,
}

impl IndexMap {
    /// Entries after the end of a column, so that kernels can look ahead to prefetch without a test.
    pub const PADDING: usize = 64;

    /// Panics unless every target is below `bound`: kernels' memory safety rests on it.
    pub fn new(targets: Vec<u32>, bound: usize) -> Arc<Self> {
        assert!(targets.iter().max().is_none_or(|&target| (target as usize) < bound));
        Self::unchecked(targets, bound)
    }

    /// A map that may give [`NONE`]. It can be gathered through and inverted, but has no groups.
    pub fn partial(targets: Vec<u32>, bound: usize) -> Arc<Self> {
        assert!(targets.iter().all(|&target| target == NONE || (target as usize) < bound));
        Self::unchecked(targets, bound)
    }

    /// The one group of a whole table's rows.
    pub fn total(rows: usize) -> Arc<Self> {
        Self::of_runs(vec![0, rows as u32])
    }

    /// Groups of consecutive rows, which start at these offsets. It has offsets and work, but lists no targets.
    pub fn of_runs(offsets: Vec<u32>) -> Arc<Self> {
        let map = Self::unchecked(Vec::new(), offsets.len() - 1);
        map.offsets.get_or_init(|| Indices::new(offsets));
        map
    }

    pub fn identity(rows: usize) -> Arc<Self> {
        Self::unchecked((0..rows as u32).collect(), rows)
    }

    fn unchecked(targets: Vec<u32>, bound: usize) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            targets: Indices::new(targets),
            bound,
            offsets: Once::new(),
            order: Once::new(),
            inverse: Once::new(),
            sorting: Once::new(),
            work: Lock::default(),
            waves: Lock::default(),
            columns: Memo::default(),
            compositions: Memo::default(),
            pairs: Memo::default(),
            used: Lock::default(),
        })
    }

    /// A number that no other map has had.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }

    pub fn bound(&self) -> usize {
        self.bound
    }

    pub fn targets(&self) -> &Arc<Indices> {
        &self.targets
    }

    /// Where each target's group starts when rows are sorted by target, and then the number of rows.
    pub fn offsets(&self) -> &Arc<Indices> {
        self.offsets.get_or_init(|| {
            let mut offsets = vec![0u32; self.bound + 1];
            self.targets.iter().for_each(|&target| offsets[target as usize + 1] += 1);
            (1..offsets.len()).for_each(|target| offsets[target] += offsets[target - 1]);
            Indices::new(offsets)
        })
    }

    /// The rows, sorted by target.
    pub fn order(&self) -> &Arc<Indices> {
        self.order.get_or_init(|| self.sorted(0..))
    }

    /// Each row's target under `other`, with rows sorted by their target under this map: the neighbour lists.
    pub fn column(&self, other: &Arc<Self>) -> Arc<Indices> {
        self.columns.get(other, || self.sorted(other.targets.iter().copied()))
    }

    /// A stable counting sort of one value a row.
    fn sorted(&self, values: impl Iterator<Item = u32>) -> Arc<Indices> {
        let mut next = self.offsets().to_vec();
        let mut sorted = vec![0; self.len() + Self::PADDING];
        for (&target, value) in self.targets.iter().zip(values) {
            sorted[next[target as usize] as usize] = value;
            next[target as usize] += 1;
        }
        Indices::new(sorted)
    }

    /// The partial map back, for a map that gives no target twice.
    pub fn inverse(&self) -> &Arc<Self> {
        self.inverse.get_or_init(|| {
            let mut rows = vec![NONE; self.bound];
            for (row, &target) in self.targets.iter().enumerate().filter(|(_, target)| **target != NONE) {
                rows[target as usize] = row as u32;
            }
            Self::unchecked(rows, self.len())
        })
    }

    /// From the rows sorted by target: the maps to the rows that they were, and to their targets.
    pub fn sorting(&self) -> &[Arc<Self>; 2] {
        self.sorting.get_or_init(|| {
            let rows = &self.order()[..self.len()];
            let targets = rows.iter().map(|&row| self.targets[row as usize]).collect();
            [Self::new(rows.to_vec(), self.len()), Self::new(targets, self.bound)]
        })
    }

    /// This map, and then `next`.
    pub fn then(&self, next: &Arc<Self>) -> Arc<Self> {
        self.compositions.get(next, || {
            Self::new(self.targets.iter().map(|&middle| next.targets[middle as usize]).collect(), next.bound)
        })
    }

    /// The pairs of this map's and `second`'s targets.
    pub fn pairs(&self, second: &Arc<Self>) -> Arc<Pairs> {
        self.pairs.get(second, || {
            // Two stable sorts order the rows by second target, then by first.
            let by_first = &self.order()[..self.len()];
            let seconds =
                Self::unchecked(by_first.iter().map(|&row| second.targets[row as usize]).collect(), second.bound);
            let rows = seconds.sorted(by_first.iter().copied());
            let (mut of_row, mut firsts, mut seconds) = (vec![0; self.len()], Vec::new(), Vec::new());
            for &row in &rows[..self.len()] {
                let pair = (self.targets[row as usize], second.targets[row as usize]);
                if (firsts.last(), seconds.last()) != (Some(&pair.0), Some(&pair.1)) {
                    firsts.push(pair.0);
                    seconds.push(pair.1);
                }
                of_row[row as usize] = firsts.len() as u32 - 1;
            }
            let of_row = Self::new(of_row, firsts.len());
            Arc::new(Pairs { of_row, first: Self::new(firsts, self.bound), second: Self::new(seconds, second.bound) })
        })
    }

    pub fn waves(&self, style: WaveStyle) -> Arc<Waves> {
        let mut all = self.waves.lock();
        if let Some(known) = all.iter().find(|known| known.style == style) {
            return known.clone();
        }
        let waves = Arc::new(Waves::new(self.offsets(), style));
        all.push(waves.clone());
        waves
    }

    /// The rows of each of this map's waves, grouped by their targets under `other`.
    pub fn reversed(&self, waves: &Waves, other: &Arc<Self>) -> Arc<Reversed> {
        waves.reversed(&self.column(other), other.bound)
    }

    /// The work of one sweep over this map's groups.
    pub fn work(&self, style: WorkStyle) -> Arc<WorkList> {
        let mut lists = self.work.lock();
        if let Some((_, list)) = lists.iter().find(|(known, _)| *known == style) {
            return list.clone();
        }
        let list = Arc::new(WorkList::new(self.offsets(), 0..self.bound as u32, style));
        lists.push((style, list.clone()));
        list
    }
}
