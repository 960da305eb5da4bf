//! Einstein's notation within a row, as broadcasts, sums and matmuls.

use super::value::Value;
use crate::base::{Error, ErrorKind};
use std::collections::BTreeMap;
use std::panic::{Location, resume_unwind};

/// A shared operand up to this size is multiplied inside a kernel, which a matmul would split in two.
const MAX_FUSED_MATRIX: usize = 64;

/// Multiplies rows and sums over the letters that the result lacks, as NumPy's `einsum` does for one row.
///
/// Each letter names an axis, and the arrow is required. With no letter after it, the result has shape `[1]`. Operands
/// are multiplied from left to right, so put first those whose product is small.
///
/// ```
/// # use sunstar::*;
/// Program::trace(|t| {
///     let atoms = t.vertices("atoms");
///     let (frame, vectors) = (atoms.input("frame", [3, 3]), atoms.input("vectors", [3, 16]));
///     assert_eq!(einsum("ij,jc->ic", [frame, vectors]).shape(), [3, 16]);
///     assert_eq!(einsum("ii->", [frame]).shape(), [1]);
/// })?;
/// # Ok::<(), Error>(())
/// ```
///
/// With no value at all it unwinds, as [`concat`](crate::concat()) does.
#[track_caller]
pub fn einsum<'t>(equation: &str, values: impl IntoIterator<Item = Value<'t>>) -> Value<'t> {
    let values: Vec<Value<'t>> = values.into_iter().collect();
    let Some(&first) = values.first() else {
        let error = Error::new(ErrorKind::Trace, "`einsum` needs at least one value").at(Location::caller().into());
        resume_unwind(Box::new(error))
    };
    let (terms, result) = match parse(equation, &values) {
        Ok(parsed) => parsed,
        Err(cause) => {
            let help = "give each axis of each row a letter, as in \"ij,jk->ik\"";
            first.trace.fail(format!("`einsum` of {equation:?}: {cause}"), help);
            return first;
        }
    };
    let letters = |terms: &[Term<'t>]| Vec::from_iter(terms.iter().flat_map(|term| term.letters.clone()));
    let mut product = terms[0].clone().keeping(&[letters(&terms[1..]), result.clone()].concat());
    for (at, term) in terms.iter().enumerate().skip(1) {
        let later = [letters(&terms[at + 1..]), result.clone()].concat();
        let term = term.clone().keeping(&[&later[..], &product.letters].concat());
        product = product.times(term, &later);
    }
    product.along(&result)
}

/// A value with a letter for each axis. One with no letters has shape `[1]`.
#[derive(Clone)]
struct Term<'t> {
    value: Value<'t>,
    letters: Vec<char>,
}

/// The operands and the result's letters.
fn parse<'t>(equation: &str, values: &[Value<'t>]) -> Result<(Vec<Term<'t>>, Vec<char>), String> {
    let letters = |text: &str| {
        let letters: Vec<char> = text.chars().filter(|letter| !letter.is_whitespace()).collect();
        match letters.iter().find(|letter| !letter.is_alphabetic()) {
            Some(odd) => Err(format!("{odd:?} is not a letter")),
            None => Ok(letters),
        }
    };
    let (operands, result) = equation.split_once("->").ok_or("there is no `->`")?;
    let (operands, result) = (operands.split(',').map(letters).collect::<Result<Vec<_>, _>>()?, letters(result)?);
    if operands.len() != values.len() {
        return Err(format!("it has {} operands, but {} values were given", operands.len(), values.len()));
    }
    let mut lengths = BTreeMap::new();
    for (letters, value) in operands.iter().zip(values) {
        let shape = value.shape();
        if letters.len() != shape.len() && !(letters.is_empty() && shape == [1]) {
            return Err(format!("{:?} does not fit a row of shape {shape:?}", String::from_iter(letters)));
        }
        for (&letter, length) in letters.iter().zip(shape) {
            let known = *lengths.entry(letter).or_insert(length);
            if known != length {
                return Err(format!("{letter:?} is both {known} and {length} long"));
            }
        }
    }
    for (at, letter) in result.iter().enumerate() {
        if !lengths.contains_key(letter) {
            return Err(format!("the result's {letter:?} is in no operand"));
        } else if result[..at].contains(letter) {
            return Err(format!("the result has {letter:?} twice"));
        }
    }
    Ok((values.iter().zip(operands).map(|(&value, letters)| Term { value, letters }).collect(), result))
}

impl<'t> Term<'t> {
    /// The diagonal of each repeated letter, summed over the letters that are not `needed`.
    #[track_caller]
    fn keeping(mut self, needed: &[char]) -> Self {
        for axis in (0..self.letters.len()).rev() {
            let (letter, value, mut shape) = (self.letters[axis], self.value, self.value.shape());
            // After a mistake, a stand-in may have any shape.
            if shape.len() != self.letters.len() {
                break;
            }
            let terms = match self.letters[..axis].iter().position(|&earlier| earlier == letter) {
                Some(twin) => {
                    value.iota(value.ty().shape, twin).eq(value.iota(value.ty().shape, axis)).select(value, 0.0)
                }
                None if needed.contains(&letter) => continue,
                None => value,
            };
            self.letters.remove(axis);
            shape.remove(axis);
            self.value = terms.sum(axis as isize).reshape(or_one(shape));
        }
        self
    }

    #[track_caller]
    fn times(self, other: Self, needed: &[char]) -> Self {
        let common = Vec::from_iter(self.letters.iter().copied().filter(|letter| other.letters.contains(letter)));
        if !common.is_empty() && !common.iter().any(|letter| needed.contains(letter)) {
            for (rows, matrix) in [(&self, &other), (&other, &self)] {
                if matrix.value.is_free() && matrix.value.ty().shape.size() > MAX_FUSED_MATRIX {
                    return rows.matmul(matrix, &common);
                }
            }
        }
        // Both operands keep their order where they can, so that neither needs a transpose.
        let (mut letters, mut next) = (self.letters.clone(), self.letters.len());
        for &letter in other.letters.iter().rev() {
            match letters.iter().position(|&known| known == letter) {
                Some(known) => next = known,
                None => letters.insert(next, letter),
            }
        }
        Self { value: self.along(&letters) * other.along(&letters), letters }.keeping(needed)
    }

    #[track_caller]
    fn matmul(&self, matrix: &Self, common: &[char]) -> Self {
        let own = |term: &Self| Vec::from_iter(term.letters.iter().copied().filter(|letter| !common.contains(letter)));
        let (left, right) = (own(self), own(matrix));
        let size = |term: &Self, letters: &[char]| term.lengths(letters).iter().product::<usize>();
        let rows = self.along(&[&left[..], common].concat()).reshape([size(self, &left), size(self, common)]);
        let weights = matrix.along(&[common, &right].concat()).reshape([size(self, common), size(matrix, &right)]);
        let shape = or_one([self.lengths(&left), matrix.lengths(&right)].concat());
        Self { value: rows.matmul(weights).reshape(shape), letters: [left, right].concat() }
    }

    /// The value with an axis for each of `letters`, which include its own.
    #[track_caller]
    fn along(&self, letters: &[char]) -> Value<'t> {
        let (mut value, mut order) = (self.value, self.letters.clone());
        for (axis, letter) in letters.iter().filter(|letter| self.letters.contains(letter)).enumerate() {
            let from = order.iter().position(|known| known == letter).unwrap_or(axis);
            order.swap(axis, from);
            value = value.transpose(axis as isize, from as isize);
        }
        value.reshape(or_one(self.lengths(letters)))
    }

    /// The length of each letter's axis, or 1 if it has none.
    fn lengths(&self, letters: &[char]) -> Vec<usize> {
        let own: BTreeMap<&char, usize> = self.letters.iter().zip(self.value.shape()).collect();
        letters.iter().map(|letter| own.get(letter).copied().unwrap_or(1)).collect()
    }
}

fn or_one(shape: Vec<usize>) -> Vec<usize> {
    if shape.is_empty() { vec![1] } else { shape }
}
