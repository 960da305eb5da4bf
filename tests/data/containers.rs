//! gzip, zip, folders, and files that are something else.

use crate::support::*;
use std::sync::{Arc, Mutex};
use sunstar::ErrorKind;
use sunstar::data::{Dataset, Reader};

const LIST: &[u8] = b"0 1\n1 2\n";

#[test]
fn packing_changes_nothing() {
    let npz = zip(&[("edge_index.npy", &npy("<i4", &[2, 2], &[0.0, 1.0, 1.0, 2.0]))]);
    let packed = [
        gzip(LIST),
        [gzip(&LIST[..5]), gzip(&LIST[5..])].concat(),
        zip(&[("README.md", b"Hello"), ("__MACOSX/._a", b"\0"), ("set/.DS_Store", b"\0"), ("set/a.txt", LIST)]),
        zip(&[("a.gz", &gzip(LIST))]),
        gzip(&npz),
        zip(&[("graph.npz", &npz)]),
    ];
    for bytes in packed {
        assert_eq!(described(&read(&Reader::new(), bytes).unwrap()), "0>1 1>2");
    }
}

#[test]
fn a_path_leads_into_an_archive() {
    let scratch = Scratch::new();
    let archive = scratch.write("set.zip", zip(&[("edges.txt", LIST), ("nodes.csv", b"id,y\n0,a\n1,b\n2,a\n")]));
    refused(Dataset::open(&archive), "it holds 2 files...set.zip/edges.txt");
    refused(Dataset::open(archive.join("links.txt")), "the archive has no such file");
    let data = Reader::new().vertices(archive.join("nodes.csv")).open(archive.join("edges.txt")).unwrap();
    assert_eq!(data.labels().unwrap(), [0, 1, 0]);
}

#[test]
fn damage_is_found() {
    let (packed, mut archive) = (gzip(LIST), zip(&[("a", LIST)]));
    refused(read(&Reader::new(), &packed[..packed.len() - 3]), "graph: the file is cut short");
    refused(read(&Reader::new(), &archive[..archive.len() - 30]), "graph: the zip archive is cut short or damaged");
    let content = archive.windows(LIST.len()).position(|bytes| bytes == LIST).unwrap();
    archive[content] = b'2';
    refused(read(&Reader::new(), archive), "graph/a: the file is damaged...checksum");
    // The flag of encryption, and the number of bzip2, in the archive's directory.
    for (offset, value) in [(8, 1), (10, 12)] {
        let mut archive = zip(&[("a", LIST)]);
        let directory = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
        archive[directory + offset] = value;
        refused(read(&Reader::new(), archive), "graph/a: ...unpack the archive first");
    }
    let nested = (0..8).fold(LIST.to_vec(), |inner, _| zip(&[("inner", &inner)]));
    refused(read(&Reader::new(), nested), "nested deeper than the limit");
}

#[test]
fn other_formats_are_called_by_name() {
    let cases = [
        (b"PAR1\x15\x04".to_vec(), "Parquet"),
        (b"\n<!DOCTYPE html>\n<a b>".to_vec(), "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n".to_vec(), "git lfs pull"),
        (b"[[0, 1],\n[1, 2]]".to_vec(), "JSON"),
        (zip(&[("xl/workbook.xml", b"")]), "Excel"),
        (zip(&[("graph/data.pkl", b"")]), "PyTorch"),
        (npy("<f4", &[1], &[0.0]), "one array is not a graph"),
    ];
    for (bytes, name) in cases {
        refused(read(&Reader::new(), bytes), name);
    }
    refused(Dataset::open(Scratch::new().path()), "it holds no data");
    assert_eq!(Dataset::open(fixture("absent.csv")).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn progress_rises_to_the_size_of_the_file() {
    let text = format!("0 1\n{}", format!("# {}\n", "x".repeat(1021)).repeat(3 << 10));
    let reports = Arc::new(Mutex::new(Vec::new()));
    let heard = reports.clone();
    read(&Reader::new().progress(move |_, done, size| heard.lock().unwrap().push((done, size))), &text).unwrap();
    let (reports, size) = (reports.lock().unwrap(), text.len() as u64);
    assert_eq!(reports.last(), Some(&(size, size)));
    assert!(reports.iter().any(|&(done, _)| (size / 4..size / 2).contains(&done)));
}
