//! A reader that guesses says what it took and names the flag that changes it. Between two likely readings it refuses.

use crate::support::*;
use sunstar::Result;
use sunstar::data::{Column, Dataset, Reader};

fn new() -> Reader {
    Reader::new()
}

fn with(role: Column, name: &str) -> Reader {
    new().column(role, name)
}

/// A vertex table beside the edge from 1 to 2.
fn table(reader: Reader, text: &str) -> Result<Dataset> {
    let scratch = Scratch::new();
    read(&reader.vertices(scratch.write("table", text)), "1 2\n")
}

#[track_caller]
fn edges(reader: Reader, text: &str) -> String {
    described(&read(&reader, text).unwrap())
}

#[track_caller]
fn noted(data: &Dataset, expected: &str) {
    let is_it = |note: &String| expected.split("...").all(|part| note.contains(part));
    assert!(data.notes().iter().any(is_it), "expected {expected:?}, got {:?}", data.notes());
}

#[test]
fn two_likely_readings_of_edges_are_refused_and_flags_give_each() {
    let (header, row) = (|| new().header(true), || new().header(false));
    let (comma, point) = (|| new().decimal_comma(true), || new().decimal_point(true));
    let (weight, relation) = (|name| with(Column::Weight, name), |name| with(Column::Relation, name));
    let cases = [
        ("a b\n1 5 6\n2 6 7\n", "line 1: ...--header yes", [(header(), "5>6 6>7"), (row(), "1>5=6 2>6=7")]),
        ("a\tb\n4\t5\t6\n9\t6\t7\n", "line 1: ...--header no", [(header(), "5>6 6>7"), (row(), "4>5=6 9>6=7")]),
        (
            "0,1,2\n5,6,0.5\n6,7,0.25\n",
            "line 1: ...pandas...--header yes",
            [(header(), "5>6=0.5 6>7=0.25"), (row(), "0>1=2 5>6=0.5 6>7=0.25")],
        ),
        ("0 1 2\n5 6 3\n6 7 4\n", "line 1: ...--header", [(header(), "5>6=3 6>7=4"), (row(), "0>1=2 5>6=3 6>7=4")]),
        ("0,1\n5,6\n6,7\n", "line 1: ...--header yes", [(header(), "5>6 6>7"), (row(), "0>1 5>6 6>7")]),
        (
            "source;target;weight\n1;2;52.000\n2;3;900\n",
            "line 2: ...\"52.000\"...--decimal-point or --decimal-comma",
            [(comma(), "1>2=52000 2>3=900"), (point(), "1>2=52 2>3=900")],
        ),
        (
            "4\t2\t7\n2\t3\t-1.500\n",
            "line 2: ...thousands",
            [(comma(), "4>2=7 2>3=-1500"), (point(), "4>2=7 2>3=-1.5")],
        ),
        ("4;2;1,234\n", "line 1: ...--decimal-point", [(comma(), "4>2=1.234"), (point(), "4>2=1234")]),
        ("1\t1.000\n2.000\t1\n", "line 1: ...thousands", [(comma(), "1>1000 2000>1"), (point(), "1>1 2>1")]),
        (
            "5\n0 1 0\n1 2 1\n2 3 0\n3 4 2\n4 0 1\n",
            "line 2: ...--weight-column 3, --relation-column 3",
            [(relation("3"), "0>1:0 1>2:1 2>3:0 3>4:2 4>0:1"), (weight("3"), "0>1=0 1>2=1 2>3=0 3>4=2 4>0=1")],
        ),
        (
            "5 0 6\n6 1 7\n7 0 8\n8 1 5\n",
            "line 1: ...--relation-column 2",
            [(relation("2"), "5>6:0 6>7:1 7>8:0 8>5:1"), (weight("3"), "5>0=6 6>1=7 7>0=8 8>1=5")],
        ),
    ];
    for (text, message, readings) in cases {
        refused(read(&new(), text), message);
        for (reader, expected) in readings {
            assert_eq!(edges(reader, text), expected, "{text}");
        }
    }
    assert_eq!(edges(comma(), "4;2;1.234.567,5\n"), "4>2=1234567.5");
    refused(read(&comma(), "4;2;1.23\n"), "line 1: ...has a point");
    refused(Dataset::open(Scratch::new().write("test2id.txt", "7 8 3\n")), "--relation-column 3");
}

#[test]
fn a_guess_about_edges_is_noted_with_its_flag() {
    let cases = [
        ("\"a\" \"b\"\n\"1\" 5 6\n\"2\" 6 7\n", "5>6 6>7", "line 1: ...row names; --header no"),
        ("\"a\",\"b\"\n\"x\",\"p\",\"q\"\n\"y\",\"q\",\"r\"\n", "p>q q>r", "line 1: ...row names"),
        ("\"to\" \"from\" \"weight\"\n\"7\" 5 6 2\n\"3\" 6 7 4\n", "6>5=2 7>6=4", "line 1: ...row names"),
        ("0,1\n2,3\n", "0>1 2>3", "line 1: ...pandas...--header yes"),
        ("0 1 2\n1 2 3\n", "0>1=2 1>2=3", "line 1: ...pandas...--header yes"),
        ("p q\n5 6\n", "5>6", "line 1: taken as a header; --header no"),
        ("head tail\ntail coin\n", "tail>coin", "line 1: taken as a header; --header no"),
        ("5,6,52.000\n6,7,1.250\n", "5>6=52 6>7=1.25", "line 1: ...52.000...--decimal-comma"),
        ("5,6,\"0,5\"\n6,7,\"1,5\"\n", "5>6=0.5 6>7=1.5", "column 3...--decimal-point"),
        ("5 6 3\n6 7 1\n", "5>6=3 6>7=1", "weight: 3; ...--relation-column"),
        ("a likes b\nb likes c\n", "a>b:likes b>c:likes", "target: 3; relation: 2; ...--relation-column"),
        ("a,b;c\nc;a,b\n", "a,b>c c>a,b", "';'; --separator"),
        ("4 5\n1 2\n2 3\n3 4\n4 1\n1 3\n", "1>2 2>3 3>4 4>1 1>3", "line 1: taken as counts; --header no"),
    ];
    for (text, expected, note) in cases {
        let data = read(&new(), text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(described(&data), expected, "{text}");
        noted(&data, note);
    }
}

#[test]
fn a_list_that_says_what_it_holds_needs_no_note() {
    let cases = [
        ("0 1\n1 2\n", "0>1 1>2"),
        ("source;target;weight\n1;2;52.000\n2;3;0.5\n", "1>2=52 2>3=0.5"),
        ("source;target;weight\n1;2;0,5\n", "1>2=0.5"),
    ];
    for (text, expected) in cases {
        let data = read(&new(), text).unwrap();
        assert_eq!((described(&data).as_str(), data.notes()), (expected, &[][..]));
    }
    assert_eq!(edges(new(), "src,dst,weight,tags\n1,2,0.5,\"3,4\"\n"), "1>2=0.5", "an unused column has no say");
}

#[test]
fn thousands_are_seen_in_any_row() {
    let rows = "1;2;900\n".repeat(300);
    refused(read(&new(), format!("{rows}2;3;52.000\n")), "line 301: ...thousands");
    assert!(edges(new(), &format!("2;3;52.000\n{rows}3;4;0.5\n")).starts_with("2>3=52 "));
    let text = "id;income\n1;52.000\n2;900\n";
    refused(table(new(), text), "table, line 2: ...thousands");
    assert_eq!(values(&table(new().decimal_comma(true), text).unwrap()), [52000.0, 900.0]);
    refused(read_with("ogb", "raw/node-feat.csv", "52.000;1\n1;1\n2;1\n3;1\n4;1\n"), "line 1: ...thousands");
}

#[test]
fn two_kinds_of_vertex_are_kept_apart() {
    let rows = "1,1\n1,2\n2,1\n3,3\n";
    for top in
        ["user_id,item_id", "userId,movieId", "author,paper", "Customer ID,Store ID", "% bip unweighted", "3,9,4"]
    {
        let text = format!("{top}\n{rows}");
        refused(read(&new(), &text), "two kinds of vertex...--bipartite yes");
        let data = read(&new().bipartite(true), &text).unwrap();
        assert_eq!((ids(&data).concat(), pairs(&data)), ("123123".into(), vec![(0, 0), (0, 1), (1, 0), (2, 2)]));
        assert_eq!(read(&new().bipartite(false), &text).unwrap().vertex_count(), 3);
    }
    for top in ["user_id,friend_id", "buyer_id,seller_id", "user1,user2", "shop_id,town_id"] {
        let data = read(&new(), format!("{top}\n{rows}")).unwrap();
        assert_eq!(data.vertex_count(), 3, "{top}");
        noted(&data, "one kind of vertex; --bipartite yes");
    }
    assert!(read(&new(), format!("src_id,dst_id\n{rows}")).unwrap().notes().is_empty());
    assert_eq!(edges(new().header(true), "user,item\nann,tea\nbob,tea\n"), "ann>tea bob>tea");
    let data = read(&new().bipartite(true), "7 9\n5 9\n").unwrap();
    assert_eq!((ids(&data).concat(), pairs(&data)), ("579".into(), vec![(1, 0), (0, 0)]));
    let square = "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1\n";
    assert_eq!(read(&new().bipartite(true), square).unwrap().vertex_count(), 4);
    refused(new().bipartite(true).open(fixture("pyg")), "one kind of vertex...--bipartite");
    refused(table(new().bipartite(true), "id,a\n1,1\n2,2\n"), "one table cannot list two kinds");
}

#[test]
fn everyday_words_are_a_split_only_together() {
    for name in ["test", "valid", "val"] {
        let text = format!("id,age,{name},label\n1,30,0,a\n2,40,1,b\n");
        let data = table(new(), &text).unwrap();
        assert_eq!(values(&data), [30.0, 0.0, 40.0, 1.0]);
        noted(&data, &format!("features: \"age\", \"{name}\"; ...--split-columns"));
        assert_eq!(values(&table(with(Column::Split, name), &text).unwrap()), [30.0, 40.0]);
    }
    let data = table(new(), "id,train,val,test,label\n1,1,0.5,0,a\n2,0,7,1,b\n").unwrap();
    assert_eq!((values(&data), split(&data)), (&[0.5, 7.0][..], [vec![0], vec![], vec![1]]));
    let data = table(new(), "id,test,split,label\n1,1,train,a\n2,0,test,b\n").unwrap();
    assert_eq!((values(&data), split(&data)), (&[1.0, 0.0][..], [vec![0], vec![], vec![1]]));

    let travel = "id,bus,train,label\n1,1,0,a\n2,0,1,b\n";
    refused(table(new(), travel), "--split-columns \"train\" or --split-columns none");
    assert_eq!(values(&table(with(Column::Split, "none"), travel).unwrap()), [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(split(&table(with(Column::Split, "train"), travel).unwrap())[0], [1]);
    assert_eq!(split(&table(with(Column::Split, "part"), "id,part,y\n1,test,0\n2,train,1\n").unwrap())[0], [1]);
}

#[test]
fn a_cell_may_hold_several_features() {
    let pairs = "node_id,label,feat\n1,0,\"1,0\"\n2,1,\"3,1\"\n";
    refused(table(new(), pairs), "table, line 2: ...--decimal-comma or --vector-columns \"feat\"");
    assert_eq!(values(&table(with(Column::Vector, "feat"), pairs).unwrap()), [1.0, 0.0, 3.0, 1.0]);
    assert_eq!(values(&table(new().decimal_comma(true), pairs).unwrap()), [1.0, 3.1]);
    assert_eq!(values(&table(new(), "id,a\n1,\"1,05\"\n2,\"3,1\"\n").unwrap()), [1.05, 3.1]);
    for cell in ["0.5,1,2", "[0.5, 1, 2]", "[0.5 1.  2. ]", "0.5;1;2"] {
        let text = format!("id,v,a,y\n1,\"{cell}\",3,0\n2,\"4 5 6\",7,1\n");
        refused(table(new(), &text), "line 2: ...column 2");
        assert_eq!(values(&table(with(Column::Vector, "v"), &text).unwrap()), [0.5, 1., 2., 3., 4., 5., 6., 7.]);
    }
    refused(table(with(Column::Vector, "v"), "id,v\n1,1 2\n2,3\n"), "line 3: column 2 holds 1 numbers, not 2");
    refused(table(with(Column::Vector, "v"), "id,v\n1,\"1,,2\"\n"), "line 2: \"\" in column 2 is not a number");
}

#[test]
fn json_lists_of_one_length_may_be_values() {
    let scratch = Scratch::new();
    let open = |reader: Reader, text| read(&reader.features(scratch.write("features", text)), "1 2\n");
    let text = r#"{"1": [1, 0], "2": [0, 2]}"#;
    refused(open(new(), text), "--json-values yes or --json-values no");
    assert_eq!(values(&open(new().json_values(true), text).unwrap()), [1.0, 0.0, 0.0, 2.0]);
    assert_eq!(values(&open(new().json_values(false), text).unwrap()), [1.0, 1.0, 0.0, 1.0, 0.0, 1.0]);
    noted(&open(new(), r#"{"1": [0, 1], "2": [1, 2]}"#).unwrap(), "--json-values yes");
    refused(open(new().json_values(true), r#"{"1": [0.5], "2": []}"#), "the id 2 has 0 values");
}

#[test]
fn labels_that_may_mean_no_label_are_noted_or_refused() {
    let labelled = |reader, labels: &str| {
        let rows = labels.split(' ').zip(1..).map(|(label, id)| format!("{id},{label}\n"));
        table(reader, &format!("id,label\n{}", rows.collect::<String>()))
    };
    let (keep, mark) = (|| new().unlabelled(""), |label: &str| new().unlabelled(label));
    let cases = [
        ("unknown 1 unknown unknown 2 unknown", "1 2", "\"unknown\" is taken as no label", keep(), "1 2 unknown"),
        ("- 10 9 9", "9 10", "\"-\" is taken as no label", keep(), "- 10 9"),
        ("NA EU NA", "EU", "\"NA\" is taken as no label; --unlabelled ''", keep(), "EU NA"),
        ("cat -1 dog", "cat dog", "\"-1\" is taken as no label", keep(), "-1 cat dog"),
        ("cat Unknown dog", "Unknown cat dog", "--unlabelled=Unknown", mark("Unknown"), "cat dog"),
        ("-1 0 1", "0 1", "\"-1\" is taken as no label; --unlabelled ''", keep(), "-1 0 1"),
        ("-1 1", "-1 1", "\"-1\" is taken as a class; --unlabelled=-1", mark("-1"), "1"),
        ("-100 0 1", "-100 0 1", "--unlabelled=-100", mark("-100"), "0 1"),
    ];
    for (labels, classes, note, reader, others) in cases {
        let data = labelled(new(), labels).unwrap();
        assert_eq!(data.class_names().join(" "), classes);
        noted(&data, note);
        assert_eq!(labelled(reader, labels).unwrap().class_names().join(" "), others);
    }
    refused(labelled(new(), "tbd 1 tbd tbd 2"), "line 2: the label \"tbd\" is no class number...--unlabelled");
    refused(labelled(new(), "18-25 26-35"), "line 2: ...no class number...--unlabelled ''");
    assert_eq!(labelled(keep(), "18-25 26-35").unwrap().class_count(), 2);
    let data = labelled(mark("tbd"), "tbd 1 NA tbd 2").unwrap();
    assert_eq!((data.labels().unwrap(), split(&data).concat()), (&[0, 0, 0, 0, 1][..], vec![1, 4]));
}

#[test]
fn labels_in_arrays_follow_the_same_rules() {
    let scratch = Scratch::of("pyg");
    let classes = |reader: Reader| reader.open(scratch.path()).unwrap().class_names().join(" ");
    scratch.write("y.npy", npy("<i8", &[4], &[-1., 0., 1., 3.]));
    noted(&Dataset::open(scratch.path()).unwrap(), "y.npy: \"-1\" is taken as no label; --unlabelled ''");
    assert_eq!(
        [classes(new()), classes(new().unlabelled("")), classes(new().unlabelled("3"))],
        ["0 1 2 3", "-1 0 1 3", "0 1"]
    );
    scratch.write("y.npy", [&npy_header("|S4", false, &[4])[..], b"none10\0\0none2\0\0\0"].concat());
    assert_eq!(classes(new()), "10 2");
    scratch.write("y.npy", [&npy_header("|S1", false, &[4])[..], b"ab\xe8\xe9"].concat());
    refused(Dataset::open(scratch.path()), "y.npy: element 2 is not Unicode");
}

#[test]
fn row_names_and_numbered_headers_are_no_data_in_any_table() {
    let data = table(new(), "\"age\" \"kind\"\n\"2\" 30 5\n\"1\" 40 6\n").unwrap();
    assert_eq!((ids(&data).concat(), values(&data)), ("21".into(), &[30.0, 5.0, 40.0, 6.0][..]));
    let numbered = "0,1,2\n1,0.5,0.25\n2,1.5,0.75\n";
    refused(table(new(), numbered), "table, line 1: ...--vertex-header yes");
    assert_eq!(values(&table(new().vertex_header(true), numbered).unwrap()), [0.5, 0.25, 1.5, 0.75]);
    assert_eq!(values(&table(new().vertex_separator(':'), "id:a\n1:5\n2:6\n").unwrap()), [5.0, 6.0]);
    for top in [",0,1\n", "p,q\n"] {
        let rows: String = (1..6).map(|row| format!("{row},7,8\n")).collect();
        refused(read_with("ogb", "raw/node-feat.csv", format!("{top}{rows}")), "its first column numbers the rows");
    }
    refused(read_with("csr", "train_idx.npy", npy("<i8", &[3], &[1., 0., 1.])), "name it train_mask");
}

#[test]
fn a_row_of_totals_is_no_vertex() {
    let text = "id,a\n1,5\n2,6\nSumme,11\n";
    refused(table(new(), text), "table, line 4: ...a total...--text-ids");
    assert_eq!(table(new().text_ids(true), text).unwrap().vertex_count(), 3);
    let scratch = Scratch::new();
    let reader = new().vertices(scratch.write("table", "id,a\nx,5\ny,6\nTotal,11\n"));
    refused(read(&reader, "x y\n"), "table, line 4: ...a total");
    assert_eq!(read(&reader, "x Total\n").unwrap().vertex_count(), 3);
    noted(&table(new(), "id,label\n1,red\n2,ｒｅｄ\n").unwrap(), "are kept as two classes");
}

#[test]
fn a_file_has_one_encoding_and_no_two_ids_become_one() {
    let names = |reader: Reader, rows: &[u8]| read(&reader, [b"src,dst\n", rows].concat());
    for name in ["Muñoz", "Zoë", "Søren", "Ångström", "Þórður", "João", "Citroën", "Weiß", "à", "½", "été", "çà"]
    {
        let bytes: Vec<u8> = format!("{name},b\n").chars().map(|letter| letter as u8).collect();
        let data = names(new(), &bytes).unwrap();
        assert_eq!(ids(&data), [name, "b"]);
        noted(&data, "windows-1252; --encoding");
    }
    assert_eq!(ids(&names(new().encoding("windows-1250"), b"\xa3\xf3d\x9f,b\n").unwrap()), ["Łódź", "b"]);
    assert_eq!(ids(&names(new(), b"\xe9,b\n\xc3\xa9,b\n").unwrap()), ["é", "b", "Ã©"]);
    refused(names(new().encoding("utf-8"), b"a,b\n\xe9,b\n"), "line 3: this is not UTF-8 text...--encoding");
    refused(names(new().encoding("morse"), b"a,b\n"), "no encoding called \"morse\"");
    let halves = [utf16("\u{feff}src,dst\na,b", u16::to_le_bytes), vec![0, 0xd8, b'\n', 0]].concat();
    refused(read(&new(), halves), "line 2: this is not UTF-16LE text");
}
