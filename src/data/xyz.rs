//! Extended XYZ: frames of a count, a line of `key=value` entries, and a line for each atom.

use super::entry::Entry;
use super::reader::{Reader, Reading};
use super::structure::{Structure, number, words};
use super::text::lines::Lines;
use crate::base::Result;
use crate::graph::Lattice;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

/// The symbols by atomic number. `X` is a placeholder.
const ELEMENTS: &str = "X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br \
    Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re \
    Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl \
    Mc Lv Ts Og";

/// Reads all frames of an XYZ file, plain or extended as ASE writes it, and perhaps in gzip.
///
/// A frame with a `Lattice` repeats along all its edges, unless its `pbc` says otherwise.
///
/// ```no_run
/// for structure in sunstar::data::read_xyz("train.xyz")? {
///     let ([energy], forces) = (structure.numbers("energy")?, structure.column::<3>("forces")?);
///     println!("{energy} eV, and {} forces", forces.len());
/// }
/// # Ok::<(), sunstar::Error>(())
/// ```
pub fn read_xyz(path: impl AsRef<Path>) -> Result<Vec<Structure>> {
    let entry = Entry::new(path.as_ref(), &Rc::new(Reading { options: Reader::new(), notes: Default::default() }))?;
    let (mut lines, mut frames, symbols) = (Lines::new(&entry)?, Vec::new(), Vec::from_iter(words(ELEMENTS)));
    while lines.advance()? {
        if !lines.text.trim().is_empty() {
            frames.push(frame(&mut lines, &symbols)?);
        }
    }
    if frames.is_empty() { Err(entry.error("it holds no frame")) } else { Ok(frames) }
}

/// A named group of `width` words in each atom's line.
struct Property {
    name: String,
    is_text: bool,
    width: usize,
}

/// The frame whose count is the current line.
fn frame(lines: &mut Lines<'_>, symbols: &[&str]) -> Result<Structure> {
    let (entry, first) = (lines.entry, lines.number);
    let count = lines.text.trim().parse::<usize>();
    let count = count.map_err(|_| entry.error_at(first, "expected the number of atoms, which begins a frame"))?;
    let advance = |lines: &mut Lines<'_>| match lines.advance()? {
        true => Ok(()),
        false => Err(entry.error_at(first, format!("the file ends within this frame of {count} atoms"))),
    };
    advance(lines)?;
    let mut structure = Structure {
        elements: Vec::new(),
        positions: Vec::new(),
        lattice: None,
        origin: format!("{}, line {}", entry.path().display(), lines.number),
        entries: entries(&lines.text).map_err(|cause| entry.error_at(lines.number, cause))?,
        columns: BTreeMap::new(),
    };
    structure.lattice = lattice(&structure)?;
    let listed = key(&structure, "Properties").and_then(|key| structure.text(key));
    // Plain XYZ may have further columns, but does not say what they are.
    let (is_plain, listed) = (listed.is_none(), listed.unwrap_or("species:S:1:pos:R:3"));
    let properties = properties(listed).map_err(|cause| structure.error(cause))?;
    let place = |name: &str, width| properties.iter().position(|it| it.name == name && it.width == width);
    let (Some(species), Some(_)) = (place("species", 1).or(place("Z", 1)), place("pos", 3)) else {
        return Err(structure.error("Properties must list species:S:1 or Z:I:1, and pos:R:3"));
    };
    let (width, mut columns) = (properties.iter().map(|it| it.width).sum(), vec![Vec::new(); properties.len()]);
    for _ in 0..count {
        advance(lines)?;
        let fault = |cause: String| entry.error_at(lines.number, cause);
        let all: Vec<&str> = lines.text.split_whitespace().collect();
        if all.len() < width || all.len() > width && !is_plain {
            return Err(fault(format!("an atom's line has {} columns, not {width}", all.len())));
        }
        let mut rest = all.into_iter();
        for (at, property) in properties.iter().enumerate() {
            for word in rest.by_ref().take(property.width) {
                if at == species {
                    let element = symbols.iter().position(|symbol| symbol.eq_ignore_ascii_case(word));
                    let element = element.or(word.parse().ok().filter(|&element| element < symbols.len()));
                    structure.elements.push(element.ok_or_else(|| fault(format!("{word:?} is not an element")))?);
                } else if !property.is_text {
                    let value = number(word).or_else(|| truth(word).map(f64::from));
                    columns[at].push(value.ok_or_else(|| fault(format!("{word:?} is not a number")))?);
                }
            }
        }
    }
    let named = properties.into_iter().zip(columns).enumerate().filter(|(at, (it, _))| *at != species && !it.is_text);
    structure.columns = named.map(|(_, (property, column))| (property.name, column)).collect();
    let positions = structure.columns.get("pos").map_or(&[][..], |column| column.as_chunks().0);
    if let Some(atom) = positions.iter().position(|place: &[f64; 3]| !place.iter().all(|x| x.is_finite())) {
        return Err(entry.error_at(first + 2 + atom as u64, "the position is not finite"));
    } else if positions.len() != count {
        return Err(structure.error("Properties lists pos as text"));
    }
    structure.positions = positions.to_vec();
    structure.columns.remove("pos");
    Ok(structure)
}

/// The `key=value` entries of a frame's second line. Other words are a comment.
fn entries(line: &str) -> Result<BTreeMap<String, String>, String> {
    let (mut entries, mut rest) = (BTreeMap::new(), line.trim());
    while !rest.is_empty() {
        // A comment may leave a quote or a bracket open.
        let (key, after) = token(rest, '=').unwrap_or_else(|| (String::new(), &rest[1..]));
        rest = after.trim_start();
        let Some(after) = rest.strip_prefix('=') else { continue };
        let (value, after) = token(after.trim_start(), ' ').ok_or(format!("the value of {key:?} is not closed"))?;
        if entries.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != value && !key.is_empty()) {
            return Err(format!("{key:?} has two different values"));
        }
        rest = after.trim_start();
    }
    Ok(entries)
}

/// What is quoted or bracketed at the start of `text`, or else stands before a space or `end`; and the rest.
fn token(text: &str, end: char) -> Option<(String, &str)> {
    let (open, close) = match text.chars().next() {
        Some(quote @ ('"' | '\'')) => (quote, quote),
        Some('[') => ('[', ']'),
        Some('{') => ('{', '}'),
        _ => {
            let (word, rest) = text.split_at(text.find(|c: char| c.is_whitespace() || c == end).unwrap_or(text.len()));
            return Some((word.into(), rest));
        }
    };
    let (mut inside, mut depth, mut letters) = (String::new(), 1usize, text[1..].chars());
    loop {
        let letter = letters.next()?;
        if letter == close {
            depth -= 1;
        } else if letter == open {
            depth += 1;
        }
        if depth == 0 {
            return Some((inside, letters.as_str()));
        }
        inside.push(if letter == '\\' { letters.next()? } else { letter });
    }
}

fn properties(listed: &str) -> Result<Vec<Property>, String> {
    let mut properties: Vec<Property> = Vec::new();
    for fields in Vec::from_iter(listed.split(':')).chunks(3) {
        let wrong = || format!("{:?} in Properties is not a name, one of S, R, I and L, and a width", fields.join(":"));
        let &[name, kind @ ("S" | "R" | "I" | "L"), width] = fields else { return Err(wrong()) };
        let width = width.parse::<std::num::NonZeroU16>().map_err(|_| wrong())?.get().into();
        if properties.iter().any(|earlier| earlier.name == name) {
            return Err(format!("Properties lists {name:?} twice"));
        }
        properties.push(Property { name: name.into(), is_text: kind == "S", width });
    }
    Ok(properties)
}

fn lattice(structure: &Structure) -> Result<Option<Lattice>> {
    let periodic = key(structure, "pbc").and_then(|key| structure.text(key)).map(|text| {
        match words(text).map(truth).collect::<Option<Vec<bool>>>().as_deref() {
            Some(&[all]) => Ok([all; 3]),
            Some(&[a, b, c]) => Ok([a, b, c]),
            _ => Err(structure.error(format!("pbc is {text:?}, not three of T and F"))),
        }
    });
    let periodic = periodic.transpose()?;
    let Some(key) = key(structure, "Lattice") else {
        let repeats = periodic.is_some_and(|periodic| periodic.contains(&true));
        return if repeats {
            Err(structure.error("pbc says that it repeats, but there is no Lattice"))
        } else {
            Ok(None)
        };
    };
    let numbers: [f64; 9] = structure.numbers(key)?;
    let vectors = std::array::from_fn(|edge| std::array::from_fn(|at| numbers[3 * edge + at]));
    Lattice::new(vectors, periodic.unwrap_or([true; 3])).map(Some).map_err(|cause| structure.error(cause))
}

/// How the frame spells one of the format's own keys, whose case writers do not agree on.
fn key<'a>(structure: &'a Structure, name: &str) -> Option<&'a str> {
    structure.entries.keys().map(String::as_str).find(|key| key.eq_ignore_ascii_case(name))
}

fn truth(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "t" | "true" | "1" => Some(true),
        "f" | "false" | "0" => Some(false),
        _ => None,
    }
}
