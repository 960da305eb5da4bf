//! Classes, from the numbers or names that files hold.

use super::limits;
use crate::base::{Error, ErrorKind, Result};

#[derive(Clone, Default)]
pub struct Labels {
    /// Each below `names.len()`, and 0 where there is no label.
    pub values: Vec<i64>,
    pub known: Vec<bool>,
    /// What the file calls each class.
    pub names: Vec<String>,
}

impl Labels {
    pub fn new(classes: impl IntoIterator<Item = Option<usize>>, names: Vec<String>) -> Self {
        let (values, known) = classes.into_iter().map(|class| (class.unwrap_or(0) as i64, class.is_some())).unzip();
        Self { values, known, names }
    }

    pub fn numbered(classes: impl IntoIterator<Item = Option<usize>>, count: usize) -> Self {
        Self::new(classes, (0..count).map(|class| class.to_string()).collect())
    }

    /// Class numbers as they are stored. NaN and negative numbers mean "no label", except in a set of -1 and 1.
    pub fn stored(numbers: &[f64]) -> Result<Self> {
        if is_signed_pair(numbers.iter().copied()) {
            return Self::ranked(numbers);
        }
        check_whole(numbers)?;
        let count = numbers.iter().fold(0.0, |count: f64, number| count.max(number + 1.0)) as usize;
        limits::check(count, limits::CLASSES, "classes").map_err(|error| error.help("number the classes from 0"))?;
        Ok(Self::numbered(numbers.iter().map(|&number| (number >= 0.0).then_some(number as usize)), count))
    }

    /// The distinct numbers, in rising order, as classes 0, 1, 2 and so on. NaN means "no label".
    pub fn ranked(numbers: &[f64]) -> Result<Self> {
        check_whole(numbers)?;
        let whole = |number: &f64| (!number.is_nan()).then_some(*number as i64);
        let mut distinct: Vec<i64> = numbers.iter().filter_map(whole).collect();
        distinct.sort_unstable();
        distinct.dedup();
        limits::check(distinct.len(), limits::CLASSES, "classes")?;
        let classes = numbers.iter().map(|number| distinct.binary_search(&whole(number)?).ok());
        Ok(Self::new(classes, distinct.iter().map(i64::to_string).collect()))
    }

    /// The distinct names, in sorted order, as classes. An empty name means "no label".
    pub fn named(names: &[String]) -> Result<Self> {
        let mut distinct: Vec<&String> = names.iter().filter(|name| !name.is_empty()).collect();
        distinct.sort_unstable();
        distinct.dedup();
        limits::check(distinct.len(), limits::CLASSES, "classes")?;
        let classes = names.iter().map(|name| distinct.binary_search(&name).ok());
        Ok(Self::new(classes, distinct.iter().copied().cloned().collect()))
    }

    /// Rows that hold one 1 among zeros, or only zeros for "no label".
    pub fn one_hot(values: &[f32], width: usize) -> Result<Self> {
        limits::check(width, limits::CLASSES, "classes")?;
        let class = |(index, row): (usize, &[f32])| {
            let mut set = row.iter().enumerate().filter(|(_, value)| **value != 0.0);
            match (set.next(), set.next()) {
                (None, _) => Ok(None),
                (Some((class, 1.0)), None) => Ok(Some(class)),
                _ => Err(Error::new(ErrorKind::Format, format!("row {index} of the labels is not one-hot"))
                    .help("a vertex has one class at most")),
            }
        };
        let classes: Result<Vec<_>> = values.chunks(width.max(1)).enumerate().map(class).collect();
        Ok(Self::numbered(classes?, width))
    }

    pub fn get(&self, index: usize) -> Option<usize> {
        self.known[index].then(|| self.values[index] as usize)
    }
}

/// Whether the labels are -1 and 1, the usual way to write two classes.
pub fn is_signed_pair(numbers: impl Iterator<Item = f64> + Clone) -> bool {
    let has = |wanted| numbers.clone().any(|number| number == wanted);
    has(-1.0) && has(1.0) && numbers.clone().all(|number| number.is_nan() || number.abs() == 1.0)
}

fn check_whole(numbers: &[f64]) -> Result<()> {
    match numbers.iter().position(|number| !number.is_nan() && number.fract() != 0.0) {
        Some(row) => Err(Error::new(ErrorKind::Format, format!("label {row} is {}, not a whole number", numbers[row]))),
        None => Ok(()),
    }
}
