//! Reading extended XYZ.

use crate::assert_refused;
use sunstar::Result;
use sunstar::data::{Structure, read_xyz};

const SAMPLE: &str = r#"2
Lattice="4 0 0 1 5 0 0 0 6" Properties=species:S:1:pos:R:3:tag:S:1:fixed:L:1:forces:R:3 energy=-1.5 note="a \"b\" c=d" pbc="T F T"
Si 0 0.5 1 a T 1 2 3
Og -1 2e0 3 b F 4 5 6
1
It's a [plain comment
cl 7 8 9 0.25
"#;

fn read(content: impl AsRef<[u8]>) -> Result<Vec<Structure>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.xyz"), content).unwrap();
    read_xyz(folder.path().join("a.xyz"))
}

#[test]
fn each_spelling_gives_the_same_frames() {
    let spellings = [
        SAMPLE.into(),
        format!("\u{feff}{}\r\n\r\n", SAMPLE.replace('\n', "\r\n")),
        SAMPLE.replace("\n1\n", "\n\n  1\t\n").replace("Si 0 ", " 14\t0  ").trim_end().into(),
        SAMPLE
            .replace("\"4 0 0 1 5 0 0 0 6\"", "[[4, 0, 0], [1, 5, 0], [0, 0, 6]]")
            .replace("\"T F T\"", "[T, F, True]"),
        SAMPLE.replace("Lattice=", "lattice = ").replace("2e0", "0.2D+01").replace("-1.5", "'-1.5'"),
        SAMPLE.replace("species:S", "Z:I").replace("Si", "14").replace("Og", "118"),
    ];
    for text in spellings {
        let [crystal, atom] = &read(&text).unwrap()[..] else { panic!("{text}") };
        assert_eq!((&crystal.elements, &atom.elements), (&vec![14, 118], &vec![17]));
        assert_eq!(crystal.positions, [[0.0, 0.5, 1.0], [-1.0, 2.0, 3.0]]);
        assert_eq!((&atom.positions, atom.lattice), (&vec![[7.0, 8.0, 9.0]], None));
        assert_eq!(crystal.lattice.unwrap().vectors(), [[4.0, 0.0, 0.0], [1.0, 5.0, 0.0], [0.0, 0.0, 6.0]]);
        assert_eq!(crystal.lattice.unwrap().periodic(), [true, false, true]);
        assert_eq!(crystal.column("forces").unwrap(), [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
        assert_eq!(crystal.column("fixed").unwrap(), [[1.0], [0.0]]);
        assert_eq!((crystal.numbers("energy").unwrap(), crystal.text("note")), ([-1.5], Some("a \"b\" c=d")));
    }
    assert_eq!(read(SAMPLE.replace("pbc", "other")).unwrap()[0].lattice.unwrap().periodic(), [true; 3]);
}

#[test]
fn broken_files_are_refused_at_their_line() {
    for (from, to, expected) in [
        ("2\nL", "two\nL", "line 1: expected the number of atoms"),
        ("2\nL", "1\nL", "line 4: expected the number of atoms"),
        ("\n1\n", "\n99999999999\n", "line 5: the file ends within this frame"),
        ("Og", "Oz", "line 4: \"Oz\" is not an element"),
        ("0.5", "0,5", "line 3: \"0,5\" is not a number"),
        ("2e0", "nan", "line 4: the position is not finite"),
        (" 5 6\n", " 5\n", "line 4: an atom's line has 8 columns, not 9"),
        (" 5 6\n", " 5 6 7\n", "line 4: an atom's line has 10 columns, not 9"),
        ("0 0 6", "0 0", "line 2: Lattice is \"4 0 0 1 5 0 0 0\", not 9 finite numbers"),
        ("0 0 6", "8 0 0", "has no volume"),
        ("Lattice", "Cell", "line 2: pbc says that it repeats, but there is no Lattice"),
        ("T F T", "T F", "line 2: pbc is \"T F\""),
        ("T F T\"", "T F T", "line 2: the value of \"pbc\" is not closed"),
        ("note", "energy", "line 2: \"energy\" has two different values"),
        ("pos:R:3", "place:R:3", "line 2: Properties must list"),
        ("tag:S:1", "tag:Q:1", "line 2: \"tag:Q:1\" in Properties"),
        ("tag:S:1", "pos:S:1", "line 2: Properties lists \"pos\" twice"),
        (SAMPLE, "\n", "it holds no frame"),
    ] {
        assert_refused(read(SAMPLE.replace(from, to)), expected);
    }
    let crystal = &read(SAMPLE.replace("4 5 6", "4 inf 6")).unwrap()[0];
    assert_refused(crystal.numbers::<1>("Energy"), "line 2: there is no value called \"Energy\"\nhelp: did you mean");
    assert_refused(crystal.column::<1>("forces"), "forces has 6 numbers, not 1 for each of 2 atoms");
    assert_refused(crystal.column::<3>("forces"), "atom 1 has inf in forces");
}

#[test]
fn no_cut_or_changed_byte_panics() {
    let mut refused = 0;
    for at in 0..SAMPLE.len() {
        let changed =
            ["\"", "=", "[", "\\", "é", ":", "\n"].map(|letter| [&SAMPLE[..at], letter, &SAMPLE[at + 1..]].concat());
        refused += changed.iter().map(String::as_str).chain([&SAMPLE[..at]]).filter(|text| read(text).is_err()).count();
    }
    assert!(refused > SAMPLE.len());
}
