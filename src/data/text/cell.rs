//! What the text of one field means.

use crate::data::ids::Id;
use unicode_normalization::UnicodeNormalization;

/// A number with a decimal point, or with a comma if `decimal_comma`. It may be NaN or infinite.
pub fn number(text: &str, decimal_comma: bool) -> Option<f64> {
    if decimal_comma && text.contains('.') {
        return None;
    }
    text.parse().ok().or_else(|| {
        let text = text.replace('\u{2212}', "-");
        if decimal_comma { text.replacen(',', ".", 1) } else { text }.parse().ok()
    })
}

/// Whether this is a number by any convention, even one that we then refuse, such as `1,234.5` or `5%`.
pub fn looks_numeric(text: &str) -> bool {
    let is_part = |letter: char| letter.is_ascii_digit() || ".,'+-%$€£()\u{2212} \u{202f}".contains(letter);
    text.contains(|letter: char| letter.is_ascii_digit()) && (text.chars().all(is_part) || any_number(text).is_some())
}

pub fn any_number(text: &str) -> Option<f64> {
    number(text, false).or_else(|| number(text, true))
}

/// Whether this is a number whose comma cannot group thousands, as that of `1,234` might.
pub fn proves_decimal_comma(text: &str) -> bool {
    text.contains(',') && number(text, true).is_some() && ungrouped(text, ',').is_none()
}

/// The number without its `mark`s, if they group its whole part in threes.
pub fn ungrouped(text: &str, mark: char) -> Option<String> {
    let unsigned = text.trim_start_matches(['-', '+', '\u{2212}']);
    let end = unsigned.find(|letter: char| !letter.is_ascii_digit() && letter != mark).unwrap_or(unsigned.len());
    let (first, groups) = unsigned[..end].split_once(mark)?;
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.split(mark).all(|group| group.len() == 3)
        && !unsigned[end..].contains([mark, 'e', 'E']);
    is_grouped.then(|| text.replace(mark, ""))
}

/// The whole number in `1`, `1.0`, `1,0` or `true`.
pub fn class_number(text: &str) -> Option<f64> {
    let number = number(text, proves_decimal_comma(text)).or_else(|| flag(text).map(f64::from));
    number.filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53))
}

pub fn flag(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 2]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_any(["true", "yes"]) { Some(true) } else { is_any(["false", "no"]).then_some(false) }
}

/// Whether this is one of the usual ways to write "no value".
pub fn is_missing(text: &str) -> bool {
    ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"].iter().any(|mark| text.eq_ignore_ascii_case(mark))
}

/// Whether this starts with what a spreadsheet leaves of a formula that failed, which looks like a comment.
pub fn is_failed_formula(text: &str) -> bool {
    text.starts_with('#')
        && ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"]
            .iter()
            .any(|mark| text.starts_with(mark))
}

/// Spells alike what looks alike: accents are composed, and a no-break space is a space.
pub fn normalize(text: &mut String) {
    if !text.is_ascii() {
        *text = text.nfc().map(|letter| if letter == '\u{a0}' { ' ' } else { letter }).collect();
    }
}

/// An id, in which `7.0`, NumPy's `7.000e+00` and R's `7e+05` are whole numbers. `None` for one such as
/// `1.23457E+11`, whose last digits a spreadsheet has thrown away.
pub fn id(text: &str) -> Option<Id<'_>> {
    const SPREADSHEET_DIGITS: usize = 11;
    let id = Id::new(text);
    if id.number().is_some() || !text.starts_with(|letter: char| letter.is_ascii_digit()) {
        return Some(id);
    }
    if let Some((whole, zeros)) = text.split_once(['.', ','])
        && zeros.bytes().all(|digit| digit == b'0')
        // `1,000` may be a thousand.
        && (text.contains('.') || zeros.len() != 3)
        && let number @ Id::Number(_) = Id::new(whole)
    {
        return Some(number);
    }
    let Some(((digits, exponent), value)) = text.split_once("e+").or(text.split_once("E+")).zip(any_number(text))
    else {
        return Some(id);
    };
    let exponent: usize = exponent.parse().unwrap_or(usize::MAX);
    let is_rounded = exponent >= SPREADSHEET_DIGITS && digits.len().saturating_sub(2) < exponent;
    match value.fract() == 0.0 {
        true if is_rounded || value >= 2f64.powi(53) => None,
        true => Some(Id::Number(value as u64)),
        false => Some(id),
    }
}

/// A field as messages show it: quoted, and cut if it is long.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
