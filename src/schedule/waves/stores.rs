//! Chooses the edge tables that are stored under any budget. Each pass computes the others that it needs again.
//!
//! A narrow table is stored unless that spares too little. Of the wide ones, that which spares the most work for the
//! memory that it holds is stored, until what is left to repeat is bearable. So state that passes from block to block is
//! kept, and a block's hidden layers are not.

use super::tables::Tables;
use crate::target::Fusion;
use rustc_hash::FxHashSet;
use std::collections::BinaryHeap;

struct Planner<'a> {
    tables: &'a mut Tables,
    /// For each pass: the tables that its sinks read, those that it is the home of, and all that it computes or reads.
    wanted: Vec<Vec<usize>>,
    own: Vec<Vec<usize>>,
    reached: Vec<FxHashSet<usize>>,
}

/// Marks the tables to store, and gives those that each pass then computes.
pub(super) fn choose(tables: &mut Tables, choices: &Fusion) -> Vec<Vec<usize>> {
    let is_free_to_choose = |&table: &usize| !tables.all[table].is_stored;
    let (narrow, wide): (Vec<usize>, Vec<usize>) = (0..tables.all.len())
        .filter(is_free_to_choose)
        .partition(|&table| tables.all[table].bytes <= choices.narrow_bytes);
    let mut planner = Planner::new(tables);
    // A chain of narrow tables is kept at its start in one order, and at its end in the other. Either may be smaller.
    let backwards: Vec<usize> = narrow.iter().rev().copied().collect();
    if planner.store_narrow(&narrow, choices) < planner.store_narrow(&backwards, choices) {
        planner.store_narrow(&narrow, choices);
    }
    planner.store_best(&wide, planner.tables.once * choices.repeated_percent / 100);
    let computed = |(pass, reached): (usize, &FxHashSet<usize>)| {
        reached.iter().copied().filter(|&table| planner.tables.is_computed(table, pass)).collect()
    };
    planner.reached.iter().enumerate().map(computed).collect()
}

impl<'a> Planner<'a> {
    fn new(tables: &'a mut Tables) -> Self {
        let passes = tables.passes.len();
        let (mut wanted, mut own) = (vec![Vec::new(); passes], vec![Vec::new(); passes]);
        tables.sinks.iter().for_each(|sink| wanted[sink.pass].extend(&sink.reads));
        tables.all.iter().enumerate().for_each(|(at, table)| own[table.home].push(at));
        Self { tables, wanted, own, reached: Vec::new() }
    }

    /// Gives the bytes that are stored. Starting from all of them finds those that spare a wide table only together.
    fn store_narrow(&mut self, order: &[usize], choices: &Fusion) -> usize {
        order.iter().for_each(|&table| self.tables.all[table].is_stored = true);
        self.reached = (0..self.wanted.len()).map(|pass| self.reach(pass)).collect();
        for &table in order {
            if self.spared(table).0 < self.tables.all[table].bytes * choices.narrow_cost {
                self.toggle(table);
            }
        }
        self.tables.all.iter().filter(|table| table.is_stored).map(|table| table.bytes).sum()
    }

    fn store_best(&mut self, candidates: &[usize], bearable: usize) {
        let all: usize = self.reached.iter().enumerate().map(|(pass, reached)| self.tables.cost(pass, reached)).sum();
        let mut repeated = all.saturating_sub(self.tables.all.iter().map(|table| table.cost).sum());
        let mut best: BinaryHeap<(usize, usize)> = candidates.iter().map(|&table| (usize::MAX, table)).collect();
        while repeated > bearable
            && let Some((_, table)) = best.pop()
        {
            let (spared, held) = self.spared(table);
            // What is held for a moment may still be held at the peak.
            let worth = 1024 * spared / (self.tables.all[table].bytes * (held + self.wanted.len() / 2 + 1));
            // A table's worth mostly falls as others are stored, so it is enough to look again at the best.
            if best.peek().is_some_and(|&(next, _)| worth < next) {
                best.push((worth, table));
            } else if spared > 0 {
                self.toggle(table);
                repeated = repeated.saturating_sub(spared);
            }
        }
    }

    /// The work that storing a table spares, or would, and for how many passes it is then held.
    fn spared(&mut self, table: usize) -> (usize, usize) {
        let passes = self.affected(table);
        let now: usize = passes.iter().map(|&pass| self.tables.cost(pass, &self.reached[pass])).sum();
        self.tables.all[table].is_stored ^= true;
        let otherwise: usize = passes.iter().map(|&pass| self.tables.cost(pass, &self.reach(pass))).sum();
        let own = &mut self.tables.all[table];
        own.is_stored ^= true;
        let spared = if own.is_stored { otherwise.saturating_sub(now) } else { now.saturating_sub(otherwise) };
        (spared, passes[passes.len() - 1] - own.home)
    }

    fn toggle(&mut self, table: usize) {
        self.tables.all[table].is_stored ^= true;
        self.affected(table).into_iter().for_each(|pass| self.reached[pass] = self.reach(pass));
    }

    fn affected(&self, table: usize) -> Vec<usize> {
        let home = self.tables.all[table].home;
        (home..self.wanted.len()).filter(|&pass| pass == home || self.reached[pass].contains(&table)).collect()
    }

    fn reach(&self, pass: usize) -> FxHashSet<usize> {
        let stored = self.own[pass].iter().filter(|&&table| self.tables.all[table].is_stored);
        self.tables.reach(pass, stored.chain(&self.wanted[pass]).copied().collect(), &FxHashSet::default())
    }
}
