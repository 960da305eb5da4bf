//! Results written as `.npy` and CSV.

use crate::support::*;
use sunstar::data::{Reader, write_npy};

#[test]
fn an_npy_has_the_elements_and_alignment_that_numpy_gives_it() {
    let scratch = Scratch::of("pyg");
    let path = scratch.path().join("x.npy");
    let by_numpy = std::fs::read(&path).unwrap();
    write_npy(&path, &[4, 2], &[0.5, 1.0, 2.0, 3.0, 4.0, -5.0, 6.0, 7.0]).unwrap();
    let ours = std::fs::read(&path).unwrap();
    let unspaced = |bytes: &[u8]| bytes.escape_ascii().to_string().replace(' ', "").replace(",)", ")");
    assert_eq!((ours.len(), unspaced(&ours)), (by_numpy.len(), unspaced(&by_numpy)));
    refused(write_npy(&path, &[4, 2], &[0.0]), "1 values cannot be written with the shape [4, 2]");
    refused(write_npy(&path, &[1], &[0.0; 2]), "2 values cannot be written");
    assert_eq!(std::fs::read(&path).unwrap(), ours);
}

#[test]
fn no_id_becomes_a_formula() {
    let data = read(&Reader::new(), "source;target\n=1+1;@me\n+1;-x\n\"a,\"\"b\";007\n").unwrap();
    let scratch = Scratch::new();
    let path = scratch.path().join("out.csv");
    data.write_csv(&path, &["=score"], &[0.5, -1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
    let expected = "id,'=score\n'=1+1,0.5\n'@me,-1\n'+1,2\n'-x,3\n\"a,\"\"b\",4\n007,5\n";
    assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
    refused(data.write_csv(&path, &["a", "b"], &[1]), "1 values do not fill 2 columns of 6 vertices");
    refused(data.write_csv(scratch.path().join("absent/out.csv"), &["a"], &[1; 6]), "cannot write");
}
