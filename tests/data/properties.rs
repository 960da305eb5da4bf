//! Seeded properties: what is written in any dialect is read back, and no damage causes a panic or unsound data.

use crate::specimens::{GROUPS, Specimens};
use crate::support::*;
use fastrand::Rng;
use std::collections::BTreeSet;
use sunstar::data::{Dataset, Reader};

const SEEDS: std::ops::Range<u64> = 0..150;

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// A number of vertices, and edges among them with weights that every type of float holds.
fn graph(rng: &mut Rng) -> (usize, Vec<(usize, usize, f64)>) {
    let vertices = rng.usize(3..40);
    (vertices, (0..rng.usize(3..60)).map(|_| (rng.usize(..vertices), rng.usize(..vertices), weight(rng))).collect())
}

fn weight(rng: &mut Rng) -> f64 {
    f64::from(rng.i8(..)) + 0.25
}

fn expected(edges: &[(usize, usize, f64)], id: impl Fn(usize) -> String) -> String {
    edges.iter().map(|&(u, v, weight)| format!("{}>{}={weight}", id(u), id(v))).collect::<Vec<_>>().join(" ")
}

/// Saves `rows` with a random separator, quoting, line end, encoding and packing, among comments and blank rows.
fn save(rng: &mut Rng, rows: &[Vec<String>], separators: &[&str]) -> Vec<u8> {
    let (separator, end, quote_all) = (pick(rng, separators), pick(rng, &["\n", "\r\n", "\r"]), rng.u8(..4) == 0);
    let field = |text: &String| match quote_all || text.contains([' ', ',', ';', '|', '"']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.clone(),
    };
    let mut text = String::from(pick(rng, &["", "\u{feff}"]));
    for row in rows {
        text += &row.iter().map(field).collect::<Vec<_>>().join(separator);
        text += &pick(rng, &["\n", "\n", "\n", "\n", "\n\n", " \n", "\n% a, b\n"]).replace('\n', end);
    }
    let bytes = if rng.u8(..4) == 0 { utf16(&text, u16::to_le_bytes) } else { text.into_bytes() };
    if rng.u8(..4) == 0 { gzip(bytes) } else { bytes }
}

const SEPARATORS: &[&str] = &[",", ", ", ";", "\t", "|", " ", "  "];

fn id_style(rng: &mut Rng) -> fn(usize) -> String {
    pick::<fn(usize) -> String>(
        rng,
        &[
            |n| n.to_string(),
            |n| (n as u64 * 7_000_000_001).to_string(),
            |n| format!("n{n}"),
            |n| format!("Zoë \"{n}\", jr; b|c"),
        ],
    )
}

#[test]
fn edge_lists_and_vertex_tables_are_read_back() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let ((vertices, edges), id, mut order) = (graph(rng), id_style(rng), [0, 1, 2]);
        rng.shuffle(&mut order);
        let rows = edges.iter().map(|&(u, v, weight)| [id(u), id(v), weight.to_string()]);
        let rows = [["From", "to", "WEIGHT"].map(String::from)].into_iter().chain(rows);
        let rows: Vec<_> = rows.map(|row| order.map(|column| row[column].clone()).to_vec()).collect();
        let features: Vec<f32> = (0..vertices).map(|_| weight(rng) as f32).collect();
        let mut table = vec![["id", "size", "class"].map(String::from).to_vec()];
        table.extend(
            (0..vertices).map(|vertex| vec![id(vertex), features[vertex].to_string(), (vertex % 3).to_string()]),
        );

        let scratch = Scratch::new();
        let list = scratch.write("list", save(rng, &rows, SEPARATORS));
        let open = |reader: Reader| reader.open(&list).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(described(&open(Reader::new())), expected(&edges, id), "seed {seed}");
        let data = open(Reader::new().vertices(scratch.write("table", save(rng, &table, SEPARATORS))));
        assert_eq!(pairs(&data), edges.iter().map(|&(u, v, _)| (u, v)).collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(values(&data), features, "seed {seed}");
        assert!(data.labels().unwrap().iter().zip(0..).all(|(&label, vertex)| label == vertex % 3), "seed {seed}");
    }
}

#[test]
fn a_bare_list_is_read_back_or_asked_about_and_made_undirected() {
    let mut asked = 0;
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let ((_, edges), id) = (graph(rng), id_style(rng));
        let text = save(rng, &edges.iter().map(|&(u, v, _)| vec![id(u), id(v)]).collect::<Vec<_>>(), SEPARATORS);
        let reader = Reader::new().undirected(true);
        let data = read(&reader, &text).unwrap_or_else(|error| {
            asked += 1;
            assert!(error.to_string().contains("--header no"), "seed {seed}: {error}");
            read(&reader.header(false), &text).unwrap()
        });
        let both: BTreeSet<_> = edges.iter().flat_map(|&(u, v, _)| [(id(u), id(v)), (id(v), id(u))]).collect();
        let mut found: Vec<_> = data.graph().edges().map(|(u, v)| (data.id(u).unwrap(), data.id(v).unwrap())).collect();
        found.sort();
        assert_eq!(found, Vec::from_iter(both), "seed {seed}");
    }
    assert!(asked < SEEDS.count() / 8, "{asked} lists were ambiguous");
}

#[test]
fn matrices_and_folders_are_read_back() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (vertices, edges) = graph(rng);
        let ends =
            |first: usize| edges.iter().map(move |&(u, v, _)| vec![(u + first).to_string(), (v + first).to_string()]);
        let sizes = [vertices, vertices, edges.len()].map(|size| size.to_string());
        let entries = ends(1).zip(&edges).map(|(ends, edge)| format!("{} {:e}\n", ends.join(" "), edge.2));
        let scratch = Scratch::new();
        let banner = "%%MatrixMarket matrix coordinate real general";
        scratch.write("mtx/a", format!("{banner}\n{}\n{}", sizes.join(" "), entries.collect::<String>()));
        let files = [
            ("tu/S_A.txt", ends(1).collect()),
            ("tu/S_graph_indicator.txt", vec![vec!["1".into()]; vertices]),
            ("ogb/raw/edge.csv", ends(0).collect()),
            ("ogb/raw/num-node-list.csv", vec![vec![sizes[0].clone()]]),
            ("ogb/raw/num-edge-list.csv", vec![vec![sizes[2].clone()]]),
        ];
        for (name, rows) in files {
            scratch.write(name, save(rng, &rows, SEPARATORS));
        }
        for name in ["mtx", "tu", "ogb"] {
            let data = Dataset::open(scratch.path().join(name)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(pairs(&data), edges.iter().map(|&(u, v, _)| (u, v)).collect::<Vec<_>>(), "seed {seed}");
            assert_eq!(data.vertex_count(), vertices, "seed {seed}");
        }
    }
}

#[test]
fn arrays_are_read_back_in_every_type_and_layout() {
    /// A table in a random layout, from its element at each row and column.
    fn table(rng: &mut Rng, types: &[&str], [rows, width]: [usize; 2], at: impl Fn(usize, usize) -> f64) -> Vec<u8> {
        let fortran = rng.bool();
        let stored = (0..rows * width).map(|n| if fortran { at(n % rows, n / rows) } else { at(n / width, n % width) });
        npy_as(pick(rng, types), fortran, &[rows, width], &stored.collect::<Vec<_>>())
    }
    let (whole, floats) =
        (["<i8", ">i8", "<i4", ">u4", "<u8", "<i2", ">u2", "|u1", "|i1", "<f4"], ["<f4", ">f4", "<f8", ">f2"]);
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let ((vertices, edges), width) = (graph(rng), rng.usize(1..5));
        let end = |end: usize, edge: usize| [edges[edge].0, edges[edge].1][end] as f64;
        let index = match rng.bool() {
            true => table(rng, &whole, [2, edges.len()], end),
            false => table(rng, &whole, [edges.len(), 2], |edge, column| end(column, edge)),
        };
        let x = table(rng, &floats, [vertices, width], |row, column| (row * width + column) as f64);
        let weights = table(rng, &floats, [edges.len(), 1], |edge, _| edges[edge].2);
        let archive = zip(&[("x.npy", &x), ("edge_index.npy", &index), ("edge_weight.npy", &weights)]);
        let data = read(&Reader::new(), archive).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(described(&data), expected(&edges, |vertex| vertex.to_string()), "seed {seed}");
        assert_eq!(values(&data), Vec::from_iter((0..vertices * width).map(|n| n as f32)), "seed {seed}");
    }
}

#[test]
fn a_binary_file_that_is_cut_short_is_refused() {
    let rng = &mut Rng::with_seed(0);
    for file in
        Specimens::new(&fixture(""), "arrays").files.iter().filter(|file| !file.path.ends_with("ind.tiny.test.index"))
    {
        for length in [file.original.len() - 1].into_iter().chain((0..12).map(|_| rng.usize(..file.original.len()))) {
            assert!(!file.check(&file.original[..length], 0), "{length} bytes of {}", file.path.display());
        }
    }
}

#[test]
fn damage_gives_sound_data_or_an_error_that_names_the_file() {
    let pieces: [&[u8]; 12] = [
        b"\n",
        b",",
        b"\"",
        b" ",
        b"-1",
        b"0",
        b"99999999999",
        b"nan",
        b"#",
        "é".as_bytes(),
        b"\xff\xff\xff\x7f",
        b"\0",
    ];
    for (group, _) in GROUPS {
        let specimens = Specimens::new(&fixture(""), group);
        assert!(specimens.files.iter().all(|file| file.check(&file.original, 0)));
        let mut outcomes = BTreeSet::new();
        for seed in 0..1000 {
            let rng = &mut Rng::with_seed(seed);
            let file = &specimens.files[rng.usize(..specimens.files.len())];
            let mut content = file.original.clone();
            for _ in 0..rng.usize(1..4) {
                let start = rng.usize(..=content.len());
                let (end, byte) = (content.len().min(start + rng.usize(..3)), [rng.u8(..)]);
                let piece = if rng.bool() { &byte } else { pick(rng, &pieces) };
                content.splice(start..end, piece.iter().copied());
            }
            println!("{group}, seed {seed}");
            outcomes.insert(file.check(&content, if rng.bool() { 0 } else { rng.u8(..) }));
        }
        assert_eq!(outcomes.len(), 2, "the damage should be both harmless and fatal at times");
    }
}
