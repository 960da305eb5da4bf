//! Features as JSON: `{"id": [the features that are 1], ...}`, or the same with the values of all features.

use super::{cell, lines};
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::ids::{Id, Numbering};
use crate::data::limits;
use crate::data::parts::Parts;
use crate::data::reader::Reader;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use std::fmt;
use std::io::{BufReader, Read};

pub fn is_object(entry: &Entry) -> Result<bool> {
    let mut head = Vec::new();
    lines::decoded(entry)?.take(1 << 10).read_to_end(&mut head).map_err(|cause| entry.unreadable(cause))?;
    Ok(head.trim_ascii_start().starts_with(b"{"))
}

/// The features of each vertex of `parts`.
pub fn features(entry: &Entry, parts: &Parts) -> Result<Option<Features>> {
    let Reader { text_ids, json_values, .. } = *entry.options();
    let mut ids = Numbering::default();
    if !(0..parts.vertices).all(|vertex| ids.insert(parts.ids.get(vertex)).1) {
        return Err(entry.error("it cannot be joined by id, since vertices share ids"));
    }
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(lines::decoded(entry)?));
    let lists = parser
        .deserialize_map(Lists { ids: &ids, text_ids, are_values: json_values == Some(true) })
        .and_then(|lists| parser.end().map(|()| lists));
    let lists =
        lists.map_err(|cause| if cause.is_io() { entry.unreadable(cause.into()) } else { entry.error(cause) })?;
    if let Some(vertex) = lists.iter().position(Option::is_none) {
        return Err(entry.error(format!("it has no features for the id {}", parts.ids.get(vertex))));
    }
    let lists: Vec<Vec<f32>> = lists.into_iter().flatten().collect();
    let length = lists.first().map_or(0, Vec::len);
    let odd = lists.iter().position(|list| list.len() != length);
    match (json_values, odd) {
        (Some(true), Some(vertex)) => {
            let (id, found) = (parts.ids.get(vertex), lists[vertex].len());
            return Err(entry.error(format!("the id {id} has {found} values, but the first vertex has {length}")));
        }
        (Some(true), None) => {
            limits::check(length, limits::FEATURE_WIDTH, "features a vertex").map_err(|error| entry.blame(error))?;
            return Ok(Features::new(lists.concat(), length));
        }
        (None, None) if lists.iter().all(|list| list.is_sorted_by(|a, b| a < b)) => {
            entry.note("the lists are taken as the features that are 1; --json-values yes takes them as values");
        }
        (None, None) => {
            let cause = "the lists are of one length, so they may be rows of values or the features that are 1";
            return Err(entry.error(cause).help("pass --json-values yes or --json-values no"));
        }
        _ => {}
    }
    let width = lists.iter().flatten().map(|&feature| feature as usize + 1).max().unwrap_or(0);
    let mut values = limits::expanded(lists.len(), width).map_err(|error| entry.blame(error))?;
    for (row, list) in values.chunks_mut(width.max(1)).zip(lists) {
        list.into_iter().for_each(|feature| row[feature as usize] = 1.0);
    }
    Ok(Features::new(values, width))
}

/// Puts each list at its vertex while it parses, so that errors get a line and a repeated key is seen.
struct Lists<'a> {
    ids: &'a Numbering,
    text_ids: bool,
    are_values: bool,
}

impl<'de> Visitor<'de> for Lists<'_> {
    type Value = Vec<Option<Vec<f32>>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object that maps ids to lists of feature numbers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut lists = vec![None; self.ids.list().len()];
        while let Some(mut key) = map.next_key::<String>()? {
            if !self.text_ids {
                cell::normalize(&mut key);
            }
            let refuse = |cause: &str| A::Error::custom(format!("the id {} {cause}", cell::shown(&key)));
            let id = if self.text_ids { Some(Id::new(&key)) } else { cell::id(key.trim()) };
            let vertex = id.and_then(|id| self.ids.find(id));
            let vertex = vertex.ok_or_else(|| refuse("is in no edge and no table given by --vertices"))?;
            let list: Option<Vec<f32>> = map.next_value::<Vec<Value>>()?.iter().map(finite).collect();
            let list = list.ok_or_else(|| refuse("has a feature that is not a finite number"))?;
            // An `f32` holds every whole number up to the limit on features.
            if !self.are_values && list.iter().any(|&feature| feature != (feature as u32) as f32) {
                return Err(refuse(
                    "has a feature that is not a whole number from 0 up, so it needs --json-values yes",
                ));
            }
            if lists[vertex as usize].replace(list).is_some() {
                return Err(refuse("appears twice"));
            }
        }
        Ok(lists)
    }
}

/// `3`, `3.0` or `"3"`.
fn finite(value: &Value) -> Option<f32> {
    let number: f64 = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Some(number as f32).filter(|number| number.is_finite())
}
