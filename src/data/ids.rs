//! The user's names for vertices and relations, and the numbers that we give them.

use hashbrown::{DefaultHashBuilder, HashTable};
use std::fmt;
use std::hash::BuildHasher;

/// One id. A whole number is always a `Number`, however it was spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Id<'a> {
    Number(u64),
    Text(&'a str),
}

/// The id of each vertex.
#[derive(Clone)]
pub enum Ids {
    /// Consecutive numbers from this one.
    From(u64),
    /// This many rows and then the columns of a matrix, each numbered from 1.
    RowsAndColumns(usize),
    Listed(IdList),
}

/// Ids at eight bytes each, plus their text.
#[derive(Clone, Default)]
pub struct IdList {
    /// A number, or [`TEXT`] plus an offset into `text`.
    items: Vec<u64>,
    /// Each id with a NUL after it, which spares a look-up the cache miss on a table of lengths.
    text: String,
}

/// Numbers distinct ids in the order they are met. An `IndexSet` of owned ids takes up to twice the time and memory.
#[derive(Clone, Default)]
pub struct Numbering {
    list: IdList,
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

const TEXT: u64 = 1 << 63;

impl<'a> Id<'a> {
    /// Digits with a leading zero stay text, so that they are written back as they came.
    pub fn new(text: &'a str) -> Self {
        let plain = matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..]);
        match text.parse() {
            Ok(number) if plain && number < TEXT => Self::Number(number),
            _ => Self::Text(text),
        }
    }

    pub fn is_digits(self) -> bool {
        match self {
            Self::Number(_) => true,
            Self::Text(text) => text.bytes().all(|byte| byte.is_ascii_digit()),
        }
    }

    pub fn number(self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(_) => None,
        }
    }
}

impl fmt::Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Default for Ids {
    fn default() -> Self {
        Self::From(0)
    }
}

impl Ids {
    pub fn get(&self, vertex: usize) -> Id<'_> {
        match self {
            Self::From(first) => Id::Number(first + vertex as u64),
            Self::RowsAndColumns(rows) => Id::Number(vertex.checked_sub(*rows).unwrap_or(vertex) as u64 + 1),
            Self::Listed(list) => list.get(vertex),
        }
    }
}

impl IdList {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn get(&self, index: usize) -> Id<'_> {
        match self.items[index].checked_sub(TEXT).map(|text| text as usize) {
            None => Id::Number(self.items[index]),
            Some(start) => {
                let rest = &self.text[start..];
                Id::Text(&rest[..rest.bytes().take_while(|&byte| byte != 0).count()])
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Id<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn push(&mut self, id: Id) {
        match id {
            Id::Number(number) => self.items.push(number),
            Id::Text(text) => {
                self.items.push(TEXT + self.text.len() as u64);
                self.text.extend([text, "\0"]);
            }
        }
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.text.clear();
    }

    /// If all ids are numbers, sorts them and returns where each went.
    pub fn sort(&mut self) -> Option<Vec<u32>> {
        if !self.text.is_empty() {
            return None;
        }
        let mut order: Vec<u32> = (0..self.len() as u32).collect();
        order.sort_unstable_by_key(|&index| self.items[index as usize]);
        let mut places = vec![0; self.len()];
        order.into_iter().zip(0..).for_each(|(index, place)| places[index as usize] = place);
        self.items.sort_unstable();
        Some(places)
    }
}

impl Numbering {
    pub fn list(&self) -> &IdList {
        &self.list
    }

    pub fn into_list(self) -> IdList {
        self.list
    }

    pub fn find(&self, id: Id) -> Option<u32> {
        self.table.find(self.hasher.hash_one(id), |&index| self.list.get(index as usize) == id).copied()
    }

    /// [`Numbering::find`] for many ids. Each step that misses the cache is a tight loop, so that the misses overlap.
    pub fn find_all(&self, ids: &IdList) -> Vec<Option<u32>> {
        let hashes: Vec<u64> = ids.iter().map(|id| self.hasher.hash_one(id)).collect();
        let slots: Vec<Option<&u32>> = hashes.iter().map(|&hash| self.table.find(hash, |_| true)).collect();
        let mut found: Vec<Option<u32>> = slots.iter().map(|slot| slot.copied()).collect();
        let items: Vec<u64> = found.iter().flatten().map(|&index| self.list.items[index as usize]).collect();
        let first_bytes =
            items.iter().filter_map(|item| self.list.text.as_bytes().get(item.checked_sub(TEXT)? as usize));
        std::hint::black_box(first_bytes.fold(0, |all, byte| all | byte));
        // So far only a few bits of each hash have been compared.
        for (candidate, id) in found.iter_mut().zip(ids.iter()) {
            if candidate.is_some_and(|index| self.list.get(index as usize) != id) {
                *candidate = self.find(id);
            }
        }
        found
    }

    /// The number of `id`, and whether it is new. The caller keeps the count within 32 bits.
    pub fn insert(&mut self, id: Id) -> (u32, bool) {
        if let Some(index) = self.find(id) {
            return (index, false);
        }
        let Self { list, table, hasher } = self;
        let index = list.len() as u32;
        list.push(id);
        table.insert_unique(hasher.hash_one(id), index, |&index| hasher.hash_one(list.get(index as usize)));
        (index, true)
    }
}
