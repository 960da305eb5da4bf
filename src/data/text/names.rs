//! The names that headers usually give columns, best first.

/// Names of the source and the target that go together.
pub const ENDS: &[(&str, &str)] = &[
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("src", "trg"),
    ("from", "to"),
    ("head", "tail"),
    ("subject", "object"),
    ("origin", "destination"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("citing", "cited"),
    ("startid", "endid"),
    ("id1", "id2"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
    ("vertex1", "vertex2"),
    ("v1", "v2"),
    ("u", "v"),
];
pub const WEIGHT: &[&str] = &["weight", "weights", "edgeweight", "w", "value"];
pub const RELATION: &[&str] = &["relation", "relationtype", "predicate", "rel", "edgetype"];
pub const ID: &[&str] = &["id", "nodeid", "vertexid", "node", "vertex", "name"];
pub const LABEL: &[&str] = &["class", "label", "labels", "target", "y", "category"];
pub const SPLIT: &[&str] = &["split"];
pub const MASKS: [&[&str]; 3] =
    [&["trainmask", "train"], &["valmask", "validmask", "val", "valid"], &["testmask", "test"]];

/// Things that are often joined to things of another kind.
const KINDS: &[&str] = &[
    "user", "item", "movie", "product", "customer", "author", "paper", "book", "song", "track", "artist", "actor",
    "student", "course", "drug", "gene", "disease", "document", "word", "tag", "business", "store", "article", "video",
];

/// A name in lower case, without anything but letters and digits.
pub fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether `name` is the name `end`, perhaps dressed up as in `FromNodeId` or `src_id`.
pub fn is_end(name: &str, end: &str) -> bool {
    plain(name).strip_prefix(end).is_some_and(|rest| ["", "id", "nid", "node", "nodeid", "vertex"].contains(&rest))
}

pub fn kind(name: &str) -> Option<&'static str> {
    KINDS.iter().copied().find(|kind| is_end(name, kind))
}

pub fn is_known(name: &str) -> bool {
    let plain = plain(name);
    [WEIGHT, RELATION, ID, LABEL, SPLIT].iter().any(|names| names.contains(&plain.as_str()))
        || ENDS.iter().any(|(source, target)| is_end(name, source) || is_end(name, target))
}

/// Whether this names some kind of id, which is a number but no feature.
pub fn is_id(name: &str) -> bool {
    let last_word = name.rsplit(|letter: char| !letter.is_alphanumeric()).next().unwrap_or(name);
    last_word.eq_ignore_ascii_case("id") || name.ends_with("Id") || ID.contains(&plain(name).as_str())
}

/// Whether these are 0, 1, 2 and so on, as pandas calls columns that have no names.
pub fn are_numbered<'a>(names: impl Iterator<Item = &'a str>) -> bool {
    names.zip(0..).all(|(name, place)| name.parse() == Ok(place))
}

/// Whether this is what pandas and R call a column of row numbers.
pub fn is_row_number(name: &str) -> bool {
    ["", "unnamed0", "index"].contains(&plain(name).as_str())
}
