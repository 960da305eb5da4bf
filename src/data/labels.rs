//! Classes, from the numbers or names that files hold.

use super::entry::Entry;
use super::limits;
use super::text::cell;
use crate::base::{Error, ErrorKind, Result};
use std::collections::BTreeMap;

const KEEP_ALL: &str = "--unlabelled '' keeps every label as a class";
/// Labels that mean "no label" among numbers, but may well be a class among names.
const VAGUE: [&str; 7] = ["unknown", "unlabeled", "unlabelled", "none", "missing", "-", "."];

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

    /// Class numbers as they are stored, unless a class is negative.
    pub fn stored(entry: &Entry, mut numbers: Vec<f64>) -> Result<Self> {
        check_whole(&numbers)?;
        erase_marks(entry, &mut numbers, |_| true);
        if numbers.iter().any(|&number| number < 0.0) {
            return Self::ranked(&numbers);
        }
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

    /// Classes in sorted order: as numbers if all are and they `may_be_numbers`, else as names. `error` points at a row.
    pub fn written(
        entry: &Entry,
        texts: &[String],
        may_be_numbers: bool,
        error: impl Fn(usize, String) -> Error,
    ) -> Result<Self> {
        let (names, rows): (Vec<&str>, Vec<usize>) = classes_among(entry, texts).into_iter().unzip();
        limits::check(names.len(), limits::CLASSES, "classes").map_err(|error| entry.blame(error))?;
        let places = texts.iter().map(|text| names.binary_search(&text.as_str()).ok());
        let numeric = names.iter().filter(|text| cell::looks_numeric(text)).count();
        let values: Option<Vec<f64>> = names.iter().map(|text| cell::class_number(text)).collect();
        if let Some(mut values) = values.filter(|_| may_be_numbers && numeric > 0) {
            erase_marks(entry, &mut values, |least| least == -1.0);
            return Self::ranked(&Vec::from_iter(places.map(|place| place.map_or(f64::NAN, |place| values[place]))));
        }
        let odd = (0..names.len()).filter(|&place| cell::class_number(names[place]).is_none());
        if let Some(odd) = odd.min_by_key(|&place| rows[place]).filter(|_| numeric > 0 && !keeps_all(entry)) {
            let cause = format!("the label {} is no class number, but others look like one", cell::shown(names[odd]));
            let help = format!("--unlabelled names those that mean no label, and {KEEP_ALL}");
            let words = names.len() - numeric;
            if words == 1 || (may_be_numbers && words < numeric) {
                let or = if may_be_numbers { "; --label-column names another column, or none" } else { "" };
                return Err(error(rows[odd], cause).help(help + or));
            }
            entry.note(format!("{cause}; {help}"));
        }
        Ok(Self::new(places, names.iter().map(|name| name.to_string()).collect()))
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

fn keeps_all(entry: &Entry) -> bool {
    entry.options().unlabelled.iter().any(String::is_empty)
}

/// The distinct `texts` that do not mean "no label", each with its first row.
fn classes_among<'t>(entry: &Entry, texts: &'t [String]) -> BTreeMap<&'t str, usize> {
    let mut classes: BTreeMap<&str, usize> = BTreeMap::new();
    texts.iter().zip(0..).for_each(|(text, row)| _ = classes.entry(text).or_insert(row));
    classes.retain(|text, _| !text.is_empty() && !entry.options().unlabelled.iter().any(|mark| mark == text));
    let is_vague = |text: &str| VAGUE.iter().any(|word| text.eq_ignore_ascii_case(word));
    let are_numbers = classes.keys().any(|text| cell::looks_numeric(text))
        && classes.keys().all(|text| cell::looks_numeric(text) || is_vague(text) || cell::is_missing(text));
    if !keeps_all(entry) {
        classes.retain(|&text, _| {
            let is_mark = cell::is_missing(text) || if are_numbers { is_vague(text) } else { text == "-1" };
            if is_mark || is_vague(text) {
                note_mark(entry, text, is_mark);
            }
            !is_mark
        });
    }
    classes
}

/// Turns into NaN the numbers that the user says mean "no label", and the negative ones if the least `is_mark`.
/// Labels of -1 and 1 alone are the usual way to write two classes.
fn erase_marks(entry: &Entry, numbers: &mut [f64], is_mark: fn(f64) -> bool) {
    let stated: Vec<f64> = entry.options().unlabelled.iter().filter_map(|mark| mark.parse().ok()).collect();
    numbers.iter_mut().filter(|number| stated.contains(number)).for_each(|number| *number = f64::NAN);
    let least = numbers.iter().copied().fold(0.0, f64::min);
    if least < 0.0 && !keeps_all(entry) {
        let is_pair = numbers.contains(&1.0) && numbers.iter().all(|number| number.is_nan() || number.abs() == 1.0);
        let is_mark = is_mark(least) && !is_pair;
        note_mark(entry, &least.to_string(), is_mark);
        numbers.iter_mut().filter(|number| is_mark && **number < 0.0).for_each(|number| *number = f64::NAN);
    }
}

fn note_mark(entry: &Entry, label: &str, is_mark: bool) {
    entry.note(match is_mark {
        true => format!("{label:?} is taken as no label; {KEEP_ALL}"),
        false => format!("{label:?} is taken as a class; --unlabelled={label} says that it is none"),
    });
}

fn check_whole(numbers: &[f64]) -> Result<()> {
    match numbers.iter().position(|number| !number.is_nan() && number.fract() != 0.0) {
        Some(row) => Err(Error::new(ErrorKind::Format, format!("label {row} is {}, not a whole number", numbers[row]))),
        None => Ok(()),
    }
}
