//! `sunstar inspect`, as a script sees it.

use crate::support::*;
use std::process::Stdio;

#[test]
fn json_is_one_object_and_notes_stay_out_of_it() {
    let flags = ["inspect", "--json", "--undirected", "--no-self-loops"];
    let output = sunstar().args(flags).arg(fixture("archives/deflated.npz")).output().unwrap();
    let keys = ["vertices", "edges", "graphs", "features", "classes", "max_in_degree"];
    assert_eq!(keys.map(|key| json(&output)[key].as_u64().unwrap()), [4, 4, 1, 2, 3, 2]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("not used: meta.npy"));
}

#[test]
fn flags_reach_the_reader() {
    let scratch = Scratch::new();
    scratch.write("edges", "p:q:r\n1:2:3\n3:2:2\n");
    scratch.write("table", "k,a,b,c,d\n1,1,2,3,x\n2,4,5,6,y\n3,7,8,9,z\n");
    let flags = "inspect --json --data edges --separator : --header yes --source-column p --target-column 3 \
        --weight-column q --vertices table --id-column k --label-column d --feature-columns a,c";
    let object = json(&sunstar().current_dir(scratch.path()).args(flags.split_whitespace()).output().unwrap());
    assert_eq!(
        ["edges", "features", "classes", "max_in_degree"].map(|key| object[key].as_u64().unwrap()),
        [2, 2, 3, 1]
    );
    assert_eq!(object["weighted"], true);
}

#[test]
fn the_flags_that_refusals_name_settle_them() {
    let scratch = Scratch::new();
    scratch.write("kinds", "user_id,item_id\n1,1\n1,2\n2,1\n3,3\n");
    scratch.write("edges", "source;target;weight\n1;2;52.000\n2;3;900\n");
    scratch.write("table", "id:feat:train:label\n1:1,0:1:-5\n2:0,1:0:1\n3:3,1:1:2\n");
    scratch.write("json", r#"{"1": [9, 0, 0], "2": [0, 1, 0], "3": [0, 0, 1]}"#);
    let table = "edges --decimal-point --vertices table --vertex-separator : --vector-columns feat";
    let cases = [
        ("kinds --bipartite yes --encoding latin1".into(), "vertices", 6),
        ("edges --decimal-comma --features json --json-values yes".into(), "features", 3),
        (format!("{table} --split-columns train"), "features", 2),
        (format!("{table} --split-columns none --unlabelled -5"), "classes", 2),
    ];
    for (flags, key, expected) in cases {
        let output = sunstar().current_dir(scratch.path()).args(["inspect", "--json"]).args(flags.split(' ')).output();
        assert_eq!(json(&output.unwrap())[key], expected, "{flags}");
    }
}

#[test]
fn without_a_path_it_describes_the_built_in_graph() {
    let output = sunstar().arg("inspect").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("vertices       2400\n"));
}

#[test]
fn bad_data_is_status_1_and_bad_flags_are_status_2() {
    let scratch = Scratch::new();
    let path = scratch.write("edges.txt", "0 1\n1 2\n2\n");
    failed(&sunstar().args(["inspect", "--json"]).arg(&path).output().unwrap(), 1, "error: ...edges.txt, line 3: ");
    failed(&sunstar().args(["inspect", "--header", "maybe"]).output().unwrap(), 2, "--header");
    failed(&sunstar().args(["inspect", "--label-column", "y"]).output().unwrap(), 2, "--vertices");
}

#[test]
fn closed_pipes_cause_no_panic() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    for (name, status) in [("tu", 0), ("absent", 1)] {
        let outcome = sunstar().arg("inspect").arg(fixture(name)).stdout(closed()).stderr(closed()).status();
        assert_eq!(outcome.unwrap().code(), Some(status));
    }
}

#[test]
#[cfg(unix)]
fn a_pipe_can_be_read() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, b"0 1\n1 2\n").unwrap();
    drop(writer);
    assert_eq!(json(&sunstar().args(["inspect", "--json", "/dev/stdin"]).stdin(reader).output().unwrap())["edges"], 2);
}
