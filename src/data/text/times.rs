//! A column of times: numbers in any one unit, or dates as people and spreadsheets write them.

use super::cell;
use super::table::Row;
use crate::base::{Error, Result};
use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime};

/// The time of an edge that has none, which is before all others.
pub const ALWAYS: i64 = i64::MIN;
const MILLION: i128 = 1_000_000;

const DATES: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
/// With the day first, and with the month first.
const RIVALS: [[&str; 2]; 2] = [["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

#[derive(Default)]
pub struct Times {
    /// In millionths of their unit, which for dates is a second.
    all: Vec<i128>,
    are_dates: Option<bool>,
    /// The rows that are another day if the month comes first, with that time.
    month_first: Vec<(usize, i128)>,
    /// An error that points at the first of those.
    doubt: Option<Error>,
    /// Whether the day comes first, once a row or the user has shown it.
    day_first: Option<bool>,
}

impl Times {
    /// Gives edge number `edge` the time in `column`. Edges that were skipped have none.
    pub fn push(&mut self, edge: usize, row: &Row, column: usize) -> Result<()> {
        let text = row.text(column);
        let error = |cause: &str| row.error(format!("{} in column {} {cause}", cell::shown(text), column + 1));
        self.all.resize(edge, ALWAYS.into());
        self.day_first = self.day_first.or(row.entry.options().day_first);
        let (time, is_date) = if let Ok(whole) = text.parse::<i64>() {
            (i128::from(whole) * MILLION, false)
        } else if cell::any_number(text).is_some_and(f64::is_finite) {
            ((row.number(column)? * MILLION as f64).round() as i128, false)
        } else if let Some(time) = moment(text, &DATES) {
            (time, true)
        } else {
            (self.rival(edge, RIVALS.map(|formats| moment(text, &formats)), error)?, true)
        };
        if *self.are_dates.get_or_insert(is_date) != is_date {
            return Err(error("cannot be compared with earlier times").help("write all as dates, or all as numbers"));
        } else if !(i128::from(ALWAYS) + 1..i64::MAX.into()).contains(&(time / MILLION)) {
            return Err(error("is too large for a time"));
        }
        self.all.push(time);
        Ok(())
    }

    /// The time of a date that starts with its day or its month.
    fn rival(&mut self, edge: usize, readings: [Option<i128>; 2], error: impl Fn(&str) -> Error) -> Result<i128> {
        match (readings, self.day_first) {
            ([None, None], _) => Err(error("is not a time").help("write a number, or a date as 2024-03-31 14:05:00")),
            ([Some(day), Some(month)], None) if day != month => {
                self.month_first.push((edge, month));
                let help = "pass --day-first yes or --day-first no";
                self.doubt.get_or_insert_with(|| error("may start with the day or with the month").help(help));
                Ok(day)
            }
            ([Some(time), Some(_)], None) => Ok(time),
            ([day, month], known) => {
                let day_first = *self.day_first.insert(known.unwrap_or(day.is_some()));
                let first = if day_first { "day" } else { "month" };
                if day_first { day } else { month }.ok_or_else(|| error(&format!("is no date if the {first} is first")))
            }
        }
    }

    /// A time for each of so many edges, if any has one. Whole numbers stay as they are.
    pub fn finish(mut self, edges: usize) -> Result<Option<Vec<i64>>> {
        let Some(are_dates) = self.are_dates else { return Ok(None) };
        match (self.day_first, self.doubt) {
            (None, Some(doubt)) => return Err(doubt),
            (Some(false), _) => self.month_first.into_iter().for_each(|(edge, time)| self.all[edge] = time),
            _ => {}
        }
        self.all.resize(edges, ALWAYS.into());
        let is_whole = |&time: &i128| time == ALWAYS.into() || time % MILLION == 0;
        let unit = if !are_dates && self.all.iter().all(is_whole) { MILLION } else { 1 };
        let scaled = |time: i128| if time == ALWAYS.into() { Ok(ALWAYS) } else { i64::try_from(time / unit) };
        let times = self.all.into_iter().map(scaled).collect::<Result<_, _>>();
        times.map(Some).map_err(|_| Error::input("some times have fractions, and others are above 9e12"))
    }
}

/// Microseconds since 1970, of a date in one of these formats, and perhaps a clock's time and a zone.
fn moment(text: &str, formats: &[&str]) -> Option<i128> {
    // `%Y` takes any digits, and a year of two could be a day.
    let date = |format: &&str| NaiveDate::parse_and_remainder(text, format).ok().filter(|(day, _)| day.year() >= 1000);
    let (day, rest) = formats.iter().find_map(date)?;
    let (clock, zone) = match rest.trim_start_matches(['T', 't', ',', ' ']) {
        "" => (NaiveTime::MIN, ""),
        rest => CLOCKS.iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok())?,
    };
    let offset = match zone.trim().to_ascii_uppercase().as_str() {
        "" | "Z" | "UTC" | "GMT" => 0,
        hours if hours.len() == 3 => format!("{hours}00").parse::<FixedOffset>().ok()?.local_minus_utc(),
        zone => zone.parse::<FixedOffset>().ok()?.local_minus_utc(),
    };
    Some(i128::from(day.and_time(clock).and_utc().timestamp_micros()) - i128::from(offset) * MILLION)
}
