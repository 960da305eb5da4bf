//! Molecules and their forces, from an extended XYZ file.

use crate::common::Outcome;
use std::path::Path;

/// The most species that a file may have.
pub const SPECIES: usize = 118;

#[derive(Clone)]
pub struct Atom {
    /// Numbered as they first appear.
    pub species: usize,
    pub position: [f32; 3],
    pub force: [f32; 3],
}

pub fn read(path: &Path) -> Outcome<Vec<Vec<Atom>>> {
    let text = std::fs::read_to_string(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    let fault = |line: usize, cause: &str| format!("{}:{line}: {cause}", path.display());
    let (mut lines, mut names, mut molecules) = ((1..).zip(text.lines()), Vec::new(), Vec::new());
    while let Some((first, count)) = lines.find(|(_, line)| !line.trim().is_empty()) {
        let count = count.trim().parse().ok().filter(|&count: &usize| count > 0);
        let count = count.ok_or_else(|| fault(first, "expected the number of atoms"))?;
        let mut next = || lines.next().ok_or_else(|| fault(first, "the file ends within this molecule"));
        let comment = next()?.1.to_lowercase().replace('"', "");
        if comment.contains("lattice=") && !comment.contains("pbc=f f f") {
            return Err(fault(first + 1, "periodic cells are not supported").into());
        }
        let columns =
            columns(&comment).ok_or_else(|| fault(first + 1, "Properties must list species, pos and forces"))?;
        let mut atoms = Vec::new();
        for _ in 0..count {
            let (number, line) = next()?;
            let atom = atom(line, columns, &mut names);
            atoms.push(atom.ok_or_else(|| fault(number, "expected a species, and a finite position and force"))?);
            if names.len() > SPECIES {
                return Err(fault(number, "there are more species than elements").into());
            }
        }
        molecules.push(atoms);
    }
    Ok(molecules)
}

/// Where the species, the position and the force start.
fn columns(comment: &str) -> Option<[usize; 3]> {
    let listed = comment.split_whitespace().find_map(|word| word.strip_prefix("properties="));
    let fields: Vec<&str> = listed.unwrap_or("species:s:1:pos:r:3:forces:r:3").split(':').collect();
    let start = |names: &[&str]| {
        let at = fields.chunks_exact(3).position(|field| names.contains(&field[0]))?;
        fields
            .chunks_exact(3)
            .take(at)
            .map(|field| field[2].parse::<u16>().ok().map(usize::from))
            .sum::<Option<usize>>()
    };
    Some([start(&["species", "z"])?, start(&["pos"])?, start(&["forces", "force"])?])
}

fn atom<'a>(line: &'a str, [species, position, force]: [usize; 3], names: &mut Vec<&'a str>) -> Option<Atom> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let number = |at: usize| words.get(at)?.parse().ok().filter(|number: &f32| number.is_finite());
    let vector = |at: usize| Some([number(at)?, number(at + 1)?, number(at + 2)?]);
    let name = words.get(species)?;
    if !names.contains(name) {
        names.push(name);
    }
    Some(Atom {
        species: names.iter().position(|known| known == name)?,
        position: vector(position)?,
        force: vector(force)?,
    })
}
