//! `.npz` archives and folders of `.npy` files. `fixtures/make.py` shows what the fixtures hold.

use crate::support::*;
use sunstar::data::{Dataset, Features, Reader};

#[test]
fn pyg_arrays_read_alike_however_numpy_saved_them() {
    for name in ["pyg", "archives/stored.npz", "archives/deflated.npz"] {
        let data = Dataset::open(fixture(name)).unwrap();
        assert_eq!(pairs(&data), [(2, 1), (1, 0), (0, 1)]);
        assert_eq!(values(&data), [0.5, 1.0, 2.0, 3.0, 4.0, -5.0, 6.0, 7.0]);
        assert_eq!((data.labels().unwrap(), data.class_count()), (&[1, 0, 2, 0][..], 3));
        assert_eq!(split(&data), [[0], [1], [2]], "vertex 3 has no label");
        assert!(data.check_trainable().is_ok());
    }
}

#[test]
fn csr_matrices_bring_weights_and_names() {
    let data = Dataset::open(fixture("csr")).unwrap();
    assert_eq!(described(&data), "ann>bé=2 7>ann=1 7>7=3");
    assert_eq!(values(&data), [0.0, 1.0, 0.0, 0.0, 5.0, 6.0]);
    assert_eq!(data.class_names(), ["no", "yes"]);
    assert_eq!(split(&data), [vec![0, 2], vec![], vec![]]);
}

#[test]
fn the_name_says_which_way_two_edges_lie() {
    let square = npy("<i8", &[2, 2], &[0.0, 1.0, 2.0, 3.0]);
    let edges = |key| pairs(&read(&Reader::new(), zip(&[(key, &square)])).unwrap());
    assert_eq!(edges("edge_index.npy"), [(0, 2), (1, 3)]);
    assert_eq!(edges("Edges.npy"), [(0, 1), (2, 3)]);
}

#[test]
fn labels_may_be_one_hot_signed_or_missing() {
    let labels = |shape: &[usize], numbers: &[f64]| {
        let data = read_with("pyg", "y.npy", npy("<f4", shape, numbers)).unwrap();
        (data.labels().unwrap().to_vec(), split(&data).concat())
    };
    assert_eq!(labels(&[4, 2], &[0., 1., 1., 0., 0., 0., 0., 1.]), (vec![1, 0, 0, 1], vec![0, 3, 1]));
    assert_eq!(labels(&[4, 1], &[1., -1., -1., 1.]), (vec![1, 0, 0, 1], vec![0, 3, 1, 2]));
    assert_eq!(labels(&[4], &[f64::NAN, 2., 0., 1.]), (vec![0, 2, 0, 1], vec![3, 1, 2]));
}

#[test]
fn one_of_several_splits_is_chosen() {
    let by_split = [1., 0., 0., 0., 0., 1., 1., 0.];
    for masks in [npy("|b1", &[2, 4], &by_split), npy_as("|b1", true, &[4, 2], &by_split)] {
        let scratch = Scratch::of("pyg");
        scratch.write("train_mask.npy", masks);
        let open = |index| Reader::new().split_index(index).open(scratch.path());
        assert_eq!(split(&open(0).unwrap())[0], [0]);
        assert_eq!(split(&open(1).unwrap())[0], [1, 2]);
        assert!(has_note(&open(1).unwrap(), "2 members of the training set are also"));
        refused(open(2), "it has 2 splits");
    }
}

#[test]
fn broken_arrays_are_named() {
    let whole = std::fs::read(fixture("pyg/x.npy")).unwrap();
    let cases = [
        ("edge_index", npy("<i8", &[2, 1], &[0., 4.]), "edge 0 has destination 4, but there are 4 vertices"),
        ("edge_index", npy("<i4", &[2, 1], &[-1., 0.]), "edge 0 has source -1"),
        ("edge_index", npy("<f8", &[2, 1], &[0.5, 0.]), "edge 0 has source 0.5"),
        ("edge_index", npy("<i8", &[3, 1], &[0., 1., 2.]), "edges are 2 x E or E x 2"),
        ("edge_index", npy_header("<i8", false, &[2, 1 << 40]), "needs more bytes than the file holds"),
        ("x", npy_header("<f4", false, &[1 << 40, 1 << 40]), "a plain array that a file can hold"),
        ("x", whole[..whole.len() - 1].to_vec(), "needs more bytes than the file holds"),
        ("x", whole[..40].to_vec(), "cut short"),
        ("x", [&whole[..], &[0; 4]].concat(), "more bytes follow"),
        ("x", b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "more than the limit of 65536"),
        ("x", npy("<f4", &[4, 1], &[0., 1., f64::NAN, 0.]), "row 2, column 0 is NaN"),
        ("x", npy("<f8", &[4, 1], &[0., 1e39, 0., 0.]), "row 1, column 0 is 1e39"),
        ("x", [npy_header("|O", false, &[4]), vec![0; 40]].concat(), "elements of type |O cannot be read"),
        ("y", npy("<i8", &[3], &[0., 1., 0.]), "the shape is [3], but there are 4 vertices"),
        ("y", npy("<i8", &[4], &[0., 1., 0., 1e12]), "classes are more than the limit"),
        ("y", npy("<f4", &[4], &[0., 1., 0.5, 1.]), "label 2 is 0.5"),
        ("y", npy("<i8", &[4, 2], &[1.; 8]), "row 0 of the labels is not one-hot"),
        ("val_mask", npy("<i8", &[4], &[0., 1., 2., 3.]), "a mask holds 0 and 1, not 2"),
        ("val_mask", npy("|b1", &[4], &[0., 1., 2., 0.]), "element 2 is not a boolean"),
        ("y", npy_header("<U99999999", false, &[0]), "bytes an element are more than the limit"),
        ("val_mask", npy("|b1", &[2], &[0., 1.]), "there are 4 vertices"),
        ("edge_weight", npy("<f4", &[2], &[1., 2.]), "there are 3 edges"),
    ];
    for (key, content, cause) in cases {
        refused(read_with("pyg", &format!("{key}.npy"), content), &format!("{key}.npy: ...{cause}"));
    }
    refused(read_with("csr", "adj_indptr.npy", npy("<i4", &[4], &[0., 2., 1., 3.])), "offsets do not rise");
    refused(read_with("csr", "adj_indices.npy", npy("<i4", &[3], &[0., 3., 1.])), "element 1 is 3");
    refused(read_with("csr", "attr_shape.npy", npy("<i8", &[2], &[3., 1e9])), "features a vertex are more than");
    let far = npy("<i8", &[2, 1], &[0., 4e9]);
    refused(read(&Reader::new(), zip(&[("edge_index.npy", &far)])), "4000000001 vertices for 1 edges");
    refused(read(&Reader::new(), zip(&[("x.npy", &whole), ("ei.npy", &far)])), "no edges among its arrays (ei, x)");
}

#[test]
fn a_header_may_be_of_any_version_but_not_nested() {
    let with_shape = |version: u8, shape: &str| {
        let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}, }}\n");
        let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        read_with("pyg", "x.npy", [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), &[5, 6, 7, 8]].concat())
    };
    for (version, shape) in [(1, "(4L, 1L)"), (2, "(4,)"), (3, "(4, 1)")] {
        assert_eq!(values(&with_shape(version, shape).unwrap()), [5.0, 6.0, 7.0, 8.0]);
    }
    let huge = ["(0x100_0000_0000, 0x100_0000_0000)", "(--1099511627776, +1099511627776)"].map(String::from);
    for shape in huge.into_iter().chain(["(".repeat(40), "[{".repeat(30_000), format!("({}4,)", "-".repeat(60_001))]) {
        refused(with_shape(1, &shape), "does not describe a plain array");
    }
}

#[test]
fn what_cannot_be_trained_on_says_why() {
    let check = |file, content| read_with("pyg", file, content).unwrap().check_trainable().map(drop);
    refused(check("train_mask.npy", npy("|b1", &[4], &[0., 0., 0., 1.])), "no labelled vertex is in the training set");
    refused(check("y.npy", npy("<i8", &[4], &[-1.; 4])), "the vertices have no labels");
    refused(check("y.npy", npy("<i8", &[4], &[0.; 4])), "only one class");
    refused(check("x.npy", npy("<f4", &[4, 0], &[])), "the vertices have no features");
    refused(Dataset::open(fixture("tu")).unwrap().check_trainable(), "the labels are of whole graphs");
}

#[test]
fn mapped_features_outlive_their_data_set_on_another_thread() {
    // SAFETY: nothing writes the file while it is mapped.
    let data = unsafe { Reader::new().memory_map(true) }.open(fixture("pyg")).unwrap();
    assert!(!has_note(&data, "nothing is memory-mapped"));
    let features: Features = data.features().unwrap().clone();
    drop(data);
    assert_eq!(std::thread::spawn(move || features.as_ref()[5]).join().unwrap(), -5.0);
}

#[test]
fn only_plain_finite_f32_is_mapped() {
    // SAFETY: nothing writes the file while it is mapped.
    let reader = unsafe { Reader::new().memory_map(true) };
    refused(reader.open(fixture("archives/stored.npz")), "x.npy: only an uncompressed table of float32");
    for (descr, last, cause) in [("<f8", 1.0, "only an uncompressed"), ("<f4", f64::INFINITY, "row 3, column 0 is inf")]
    {
        let scratch = Scratch::of("pyg");
        scratch.write("x.npy", npy(descr, &[4, 1], &[0., 0., 0., last]));
        refused(reader.open(scratch.path()), cause);
    }
}

#[test]
fn the_built_in_graph_is_fixed_and_its_edges_follow_its_classes() {
    let data = Dataset::builtin();
    let (features, labels) = data.check_trainable().unwrap();
    assert_eq!((features.rows(), features.width(), data.class_count()), (2400, 300, 6));
    assert_eq!(pairs(&data), pairs(&Reader::new().undirected(true).no_self_loops(true).builtin().unwrap()));
    let alike = data.graph().edges().filter(|&(u, v)| labels[u] == labels[v]).count();
    assert!((80..90).contains(&(100 * alike / data.graph().edge_count())));
}
