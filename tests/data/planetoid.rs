//! Planetoid's pickles. `fixtures/make.py` shows what the fixtures hold.

use crate::support::*;
use sunstar::data::Dataset;

#[test]
fn a_gap_in_the_test_ids_is_a_vertex_of_zeros_in_no_mask() {
    let names = ["planetoid2", "planetoid2/ind.tiny", "planetoid5/ind.tiny.graph", "archives/planetoid4.zip"];
    for name in names.into_iter().chain(["archives/planetoid4.zip/Tiny/raw/ind.tiny"]) {
        let data = Dataset::open(fixture(name)).unwrap();
        let rows = [[0.5, 0.5, 0.0], [0.0; 3], [1.0, 0.0, 0.0], [0.0; 3], [0.0, 0.25, 0.75]];
        assert_eq!(values(&data), rows.as_flattened());
        assert_eq!(data.labels().unwrap(), [1, 0, 1, 0, 0]);
        assert_eq!(split(&data), [vec![0], vec![1], vec![2, 4]]);
        assert_eq!(described(&data), "0>1 0>4 1>0 2>3 3>2 4>0");
    }
}

#[test]
fn a_pickle_that_names_a_function_is_refused() {
    let call = b"\x80\x02cmath\nfloor\nK\x01\x85R.";
    refused(read_with("planetoid2", "ind.tiny.graph", call), "ind.tiny.graph: at byte 2, the pickle names math.floor");
}

#[test]
fn nesting_and_cycles_cost_no_stack() {
    let deep = [&b"\x80\x02N"[..], &vec![0x85; 200_000], b"."].concat();
    let cycle = b"\x80\x02}q\x00K\x00h\x00s.".to_vec();
    for pickle in [deep, cycle] {
        refused(read_with("planetoid2", "ind.tiny.graph", pickle), "does not map vertices to lists");
    }
}

#[test]
fn broken_parts_are_named() {
    let part = |name: &str| std::fs::read(fixture("planetoid2").join(name)).unwrap();
    let cases = [
        ("tx", part("ind.tiny.tx")[..200].to_vec(), "cut short"),
        ("tx", b"\x80\x02T\xff\xff\xff\x7f".to_vec(), "cut short"),
        ("tx", part("ind.tiny.ty"), "does not hold a SciPy CSR matrix"),
        ("ty", part("ind.tiny.y"), "ind.tiny.tx has 2 rows to label"),
        ("graph", b"\x80\x02}K\x00]K\x05as.".to_vec(), "the edge 0 -> 5, but there are 5 vertices"),
        ("test.index", b"4\n4\n".to_vec(), "line 2: vertex 4 is listed twice"),
        ("test.index", b"4\n1\n".to_vec(), "line 2: \"1\" is not a test vertex"),
        ("test.index", b"4\n4000000000\n".to_vec(), "line 2: \"4000000000\" is not a test vertex"),
        ("test.index", b"4\n".to_vec(), "it lists 1 vertices, but there are 2 test rows"),
    ];
    for (part, content, cause) in cases {
        let name = format!("ind.tiny.{part}");
        refused(read_with("planetoid2", &name, content), &format!("{name}...{cause}"));
    }
    let scratch = Scratch::of("planetoid2");
    std::fs::remove_file(scratch.path().join("ind.tiny.allx")).unwrap();
    refused(Dataset::open(scratch.path()), "ind.tiny.allx: this part of the data set is missing");
    refused(read_with("planetoid2", "ind.other.x", ""), "it holds 2 data sets...ind.other...ind.tiny");
}
