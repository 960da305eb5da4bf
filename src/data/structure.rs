//! Atoms in space, with what was measured or computed of them.

use crate::base::{Error, ErrorKind, Result, nearest};
use crate::graph::Lattice;
use std::collections::BTreeMap;

/// A molecule or a crystal: one frame of a file that [`read_xyz`](super::read_xyz) has read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Structure {
    /// Each atom's atomic number.
    pub elements: Vec<usize>,
    /// Each atom's place.
    pub positions: Vec<[f64; 3]>,
    /// The cell, if the file gives one.
    pub lattice: Option<Lattice>,
    /// The file and the line, for messages.
    pub(super) origin: String,
    pub(super) entries: BTreeMap<String, String>,
    pub(super) columns: BTreeMap<String, Vec<f64>>,
}

impl Structure {
    /// What follows `key=` in the frame's second line, without its quotes.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(String::as_str)
    }

    /// The `N` finite numbers that follow `key=`, as in `let [energy] = structure.numbers("energy")?`.
    pub fn numbers<const N: usize>(&self, key: &str) -> Result<[f64; N]> {
        let text = self.entry(&self.entries, key, "value")?;
        let numbers = words(text).map(|word| number(word).filter(|x| x.is_finite())).collect::<Option<Vec<f64>>>();
        let wanted = if N == 1 { "a finite number".into() } else { format!("{N} finite numbers") };
        numbers
            .and_then(|all| all.try_into().ok())
            .ok_or_else(|| self.error(format!("{key} is {text:?}, not {wanted}")))
    }

    /// A column of `N` finite numbers for each atom, as in `structure.column::<3>("forces")?`. True is 1, and false 0.
    pub fn column<const N: usize>(&self, name: &str) -> Result<Vec<[f64; N]>> {
        let (numbers, atoms) = (self.entry(&self.columns, name, "column of numbers")?, self.positions.len());
        if numbers.len() != N * atoms {
            return Err(self.error(format!("{name} has {} numbers, not {N} for each of {atoms} atoms", numbers.len())));
        } else if let Some(at) = numbers.iter().position(|x| !x.is_finite()) {
            return Err(self.error(format!("atom {} has {} in {name}", at / N, numbers[at])));
        }
        Ok((0..atoms).map(|atom| std::array::from_fn(|at| numbers[atom * N + at])).collect())
    }

    fn entry<'a, T>(&self, all: &'a BTreeMap<String, T>, name: &str, kind: &str) -> Result<&'a T> {
        all.get(name).ok_or_else(|| {
            self.error(format!("there is no {kind} called {name:?}"))
                .help(nearest(name, all.keys().map(String::as_str)))
        })
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Format, format!("{}: {cause}", self.origin))
    }
}

/// The items of a list, in any of its spellings: `1 2`, `1, 2` or `[[1], [2]]`.
pub(super) fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(|letter: char| letter.is_whitespace() || ",[]{}".contains(letter)).filter(|word| !word.is_empty())
}

/// A number, whose exponent may be Fortran's.
pub(super) fn number(word: &str) -> Option<f64> {
    word.parse().or_else(|_| word.replace(['d', 'D'], "e").parse()).ok()
}
