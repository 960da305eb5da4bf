//! `sunstar partition`, and the folders that it writes.
//!
//! `format-1` was written from `tiny` by the release that introduced the format. It must stay readable as it is.

use crate::command::losses;
use crate::launch::{across_ranks, run, sunstar};
use crate::support::assert_close;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use sunstar::data::{Reader, Split};
use sunstar::mpi::World;

across_ranks! {
    format_1_holds_the_tiny_data: [2];
}

const MANIFEST: &str = "sunstar-partition.json";
const TINY: &str = "--data tiny/edges.csv --vertices tiny/vertices.csv";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mpi/fixtures")
}

fn copy_of_fixtures() -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for folder in ["tiny", "format-1"] {
        std::fs::create_dir(copy.path().join(folder)).unwrap();
        for entry in std::fs::read_dir(fixtures().join(folder)).unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), copy.path().join(folder).join(entry.file_name())).unwrap();
        }
    }
    copy
}

fn format_1_holds_the_tiny_data(world: World) {
    let whole =
        Reader::new().vertices(fixtures().join("tiny/vertices.csv")).open(fixtures().join("tiny/edges.csv")).unwrap();
    let (part, data) = world.open(fixtures().join("format-1")).unwrap();
    assert_eq!(part.vertices(), [[0, 2, 4, 6], [1, 3, 5, 7]][world.rank()]);
    assert_eq!(data.class_names(), whole.class_names());
    for (row, vertex) in part.vertices().into_iter().enumerate() {
        assert_eq!(data.id(row), whole.id(vertex));
        assert_eq!(data.labels().unwrap()[row], whole.labels().unwrap()[vertex]);
        assert_eq!(
            data.features().unwrap().as_slice()[row * 2..][..2],
            whole.features().unwrap().as_slice()[vertex * 2..][..2]
        );
        for split in [Split::Train, Split::Valid, Split::Test] {
            assert_eq!(data.mask(split)[row], whole.mask(split)[vertex]);
        }
    }
    let weights: Vec<f32> = part.edges().iter().map(|&edge| whole.edge_weights().unwrap()[edge]).collect();
    assert_eq!(data.edge_weights().unwrap(), weights);
}

#[test]
fn old_and_new_folders_train_as_the_whole_does() {
    let folder = copy_of_fixtures();
    let json = |ranks, words: &str| run(sunstar(ranks, folder.path(), words)).json();
    let train =
        |ranks, data| losses(&json(ranks, &format!("train --device reference --model gat --epochs 3 --json {data}")));
    let whole = train(0, TINY);
    assert_close("format 1", &train(2, "--data format-1"), &whole, 1e-4);
    // The second replaces the first, and its last part is empty.
    json(0, &format!("partition --parts 5 --out new --json {TINY}"));
    let report = json(0, &format!("partition --parts 3 --owners tiny/owners.txt --out new --json {TINY}"));
    assert_eq!((&report["vertices"], &report["cut_edges"]), (&serde_json::json!([4, 4, 0]), &serde_json::json!(9)));
    assert_eq!(std::fs::read_dir(folder.path().join("new")).unwrap().count(), 4);
    assert_close("a new folder", &train(3, "--data new"), &whole, 1e-4);
}

#[test]
fn metis_balances_the_parts_and_cuts_few_edges() {
    let folder = tempfile::tempdir().unwrap();
    let report = run(sunstar(0, folder.path(), "partition --parts 4 --out parts --json")).json();
    let sizes =
        |name: &str| report[name].as_array().unwrap().iter().map(|size| size.as_u64().unwrap()).collect::<Vec<_>>();
    for sizes in [sizes("vertices"), sizes("edges")] {
        assert!(sizes.iter().all(|size| size * 4 * 10 <= sizes.iter().sum::<u64>() * 11), "{report}");
    }
    // Parts drawn by lot would cut three quarters.
    assert!(report["cut_edges"].as_u64().unwrap() * 2 < sizes("edges").iter().sum(), "{report}");
}

#[test]
fn partition_refuses_bad_owners_and_other_peoples_folders() {
    let folder = copy_of_fixtures();
    let fails = |flags: &str, cause| run(sunstar(0, folder.path(), &format!("partition {flags}"))).assert_error(cause);
    fails("--parts 2 --out tiny", "which is not of a partition");
    fails("--parts 2 --out new --owners tiny/owners.txt", "the partition has 8 vertices");
    fails("--parts 1 --out new --owners tiny/owners.txt", "vertex 1 is in part 1");
    fails("--parts 2 --out new --owners tiny/edges.csv", "line 1 is not");
    fails("--parts 2 --out new --data format-1", "not a whole graph");
}

#[test]
fn a_folder_that_does_not_fit_is_refused() {
    let fails = |ranks, flags: &str, change: &dyn Fn(&Path), cause| {
        let folder = copy_of_fixtures();
        change(&folder.path().join("format-1"));
        run(sunstar(ranks, folder.path(), &format!("train --device reference --data format-1{flags}")))
            .assert_error(cause);
    };
    let edit = |folder: &Path, old: &str, new: &str| {
        let text = std::fs::read_to_string(folder.join(MANIFEST)).unwrap();
        std::fs::write(folder.join(MANIFEST), text.replace(old, new)).unwrap();
    };
    // Puts a large number at the start of one list of part 1, and mends the checksum if asked.
    let spoil = |folder: &Path, list: &str, mends: bool| {
        let path = folder.join("part-1.safetensors");
        let mut bytes = std::fs::read(&path).unwrap();
        let checksum =
            |bytes: &[u8]| Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let (before, (header, metadata)) = (checksum(&bytes), safetensors::SafeTensors::read_metadata(&bytes).unwrap());
        bytes[8 + header + metadata.info(list).unwrap().data_offsets.0] = 7;
        std::fs::write(&path, &bytes).unwrap();
        if mends {
            edit(folder, &before, &checksum(&bytes));
        }
    };
    fails(3, "", &|_| (), "has 2 parts");
    fails(2, " --undirected", &|_| (), "read as it was written");
    fails(2, "", &|folder| edit(folder, "\"format\": 1", "\"format\": 2"), "has format 2");
    fails(2, "", &|folder| edit(folder, "\"vertices\": 8", "\"vertices\": 9"), "do not add up");
    fails(2, "", &|folder| edit(folder, "}", ""), "not JSON");
    fails(2, "", &|folder| std::fs::remove_file(folder.join("part-1.safetensors")).unwrap(), "rank 1: cannot read");
    fails(2, "", &|folder| spoil(folder, "features", false), "checksum");
    fails(2, "", &|folder| spoil(folder, "destinations", true), "does not fit");
    fails(2, "", &|folder| spoil(folder, "halo", true), "rank 1 needs vertex 7");
}
