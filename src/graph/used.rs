//! Finds the rows of a large table that one call's ids name.

use super::index_map::{IndexMap, Used};
use std::sync::Arc;

impl Used {
    /// In a time that follows the lists, and not the table. The first list remembers it, for a call that was prepared.
    pub fn of(lists: &[Arc<IndexMap>]) -> Arc<Self> {
        let ids: Vec<u64> = lists.iter().map(|list| list.id()).collect();
        let mut known = lists.first().map(|first| first.used.lock());
        if let Some(used) = known.as_deref().and_then(Option::as_ref).filter(|used| used.lists == ids) {
            return used.clone();
        }
        let entries = lists.iter().flat_map(|list| list.targets().iter());
        let mut sorted: Vec<(u32, usize)> = entries.copied().zip(0..).collect();
        sorted.sort_unstable_by_key(|entry| entry.0);
        let (mut rows, mut all) = (Vec::new(), vec![0; sorted.len()]);
        for alike in sorted.chunk_by(|a, b| a.0 == b.0) {
            alike.iter().for_each(|&(_, entry)| all[entry] = rows.len() as u32);
            rows.push(alike[0].0 as usize);
        }
        let places = lists.iter().map(|list| IndexMap::new(all.drain(..list.len()).collect(), rows.len())).collect();
        let used = Arc::new(Self { lists: ids, rows, places });
        known.iter_mut().for_each(|known| **known = Some(used.clone()));
        used
    }
}
