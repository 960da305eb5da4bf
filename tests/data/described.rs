//! Several tables under one description, DGL's folders, times, adjacency lists and Parquet.

use crate::support::*;
use sunstar::Result;
use sunstar::data::{Column, Dataset, Reader, Split};

const SHOP: &str = "\
vertices:
  user: {file: users.csv}
  item:
edges:
  pays: {file: pays.csv, from: user, to: item, time-column: when, feature-columns: [amount], label-column: fraud}
  knows: {file: knows.csv, from: user, to: user}
";
const PAYS: &str =
    "item_id,user_id,when,amount,fraud\n1,2,1970-01-02,2.5,no\nhat,1,1970-01-01 00:00:01,9,yes\n1,1,1970-01-03,1,\n";

/// The shop, with other content in one of its files.
fn shop(file: &str, content: &str) -> Result<Dataset> {
    let scratch = Scratch::new();
    let files =
        [("users.csv", "id,age\n2,30\n1,41\n3,19\n"), ("pays.csv", PAYS), ("knows.csv", "source,target\n3,1\n")];
    [("shop.yaml", SHOP)]
        .into_iter()
        .chain(files)
        .chain([(file, content)])
        .for_each(|(name, text)| _ = scratch.write(name, text));
    Dataset::open(scratch.path().join("shop.yaml"))
}

fn assert_is_the_shop(data: &Dataset) {
    assert_eq!(described(data), "3>1:knows 2>1:pays 1>hat:pays 1>1:pays");
    let sets = data.vertex_sets();
    assert_eq!(
        Vec::from_iter(sets.iter().map(|set| (set.name.as_str(), set.vertices.clone()))),
        [("item", 0..2), ("user", 2..5)]
    );
    assert_eq!(sets[1].features.as_ref().unwrap().as_slice(), [30.0, 41.0, 19.0]);
    assert_eq!(data.edge_times().unwrap(), [i64::MIN, 86_400_000_000, 1_000_000, 172_800_000_000]);
    assert_eq!(data.edge_features().unwrap().as_slice(), [0.0, 2.5, 9.0, 1.0]);
    let labels = (0..5).map(|edge| data.edge_label(edge).map(|class| data.edge_class_names()[class].as_str()));
    assert!(labels.eq([None, Some("no"), Some("yes"), None, None]));
    assert!(data.hetero_graph().unwrap().graph("pays").unwrap().edges().eq([(0, 0), (1, 1), (1, 0)]));
}

#[test]
fn tables_are_joined_by_their_ids_however_they_were_saved() {
    assert_is_the_shop(&shop("pays.csv", PAYS).unwrap());
    let saved = "\u{feff}Payments\r\n\r\nItem ID;User ID;When;Amount;Fraud\r\n1;2;02.01.1970;2,5;no\r\n\
                 hat;1;1 Jan 1970 1:00:01 AM +01:00;9;yes\r\n;;;;\r\n1;1;Jan 3, 1970;1;\r\n";
    assert_is_the_shop(&shop("pays.csv", saved).unwrap());
}

#[test]
fn a_graphs_numbers_may_be_missing_and_one_graph_keeps_its_id() {
    let scratch = Scratch::new();
    scratch.write("bonds.tsv", "molecule\tsource\ttarget\naspirin\t1\t2\n");
    scratch.write("all.csv", "id,a,b\naspirin,-1.5,NA\n");
    for (keys, expected) in
        [("label-column: a", "[-1.5]"), ("value-columns: [b, 2]", "[NaN, -1.5]"), ("value-columns: a", "[-1.5]")]
    {
        let edges = "{bond: {file: bonds.tsv, separator: tab, graph-column: molecule}}";
        let text = format!("vertices: {{atom: }}\nedges: {edges}\ngraphs: {{file: all.csv, {keys}}}");
        let data = Dataset::open(scratch.write("set.yaml", text)).unwrap();
        assert_eq!([format!("{:?}", data.graph_values().unwrap()), data.graph_id(0).unwrap()], [expected, "aspirin"]);
    }
}

#[test]
fn faults_are_refused_by_file_line_and_cause() {
    for (file, (old, new), expected) in [
        ("pays.csv", ("hat,1", "hat,4"), "pays.csv, line 3: the id \"4\" is not in...users.csv"),
        ("pays.csv", ("1970-01-03", "1970-02-30"), "pays.csv, line 4: \"1970-02-30\" in column 3 is not a time"),
        ("pays.csv", ("1970-01-03", ""), "pays.csv, line 4: \"\" in column 3 is not a time"),
        ("pays.csv", ("1970-01-03", "17"), "line 4...cannot be compared"),
        ("pays.csv", (PAYS, ""), "pays.csv: it holds no edges"),
        ("pays.csv", ("2.5", "much"), "pays.csv, line 2: \"much\" in column 4 is not a number"),
        ("shop.yaml", ("knows.csv", "gone.csv"), "shop.yaml, line 6: cannot read...gone.csv"),
        ("shop.yaml", ("to: item", "to: itme"), "shop.yaml, line 5: there is no \"itme\"...\"item\""),
        ("shop.yaml", ("time-column", "time"), "shop.yaml...unknown field `time`...line 5"),
        ("shop.yaml", ("column: when", "column: whence"), "pays.csv: there is no column \"whence\""),
        ("shop.yaml", ("knows:", "pays:"), "shop.yaml...duplicate"),
        ("shop.yaml", ("users.csv", "users.csv, time-column: age"), "line 2: `time-column` has no meaning"),
        ("shop.yaml", ("from: user, to: user", "to: user"), "line 6: \"knows\" needs `from`"),
    ] {
        refused(shop(file, &if file == "pays.csv" { PAYS } else { SHOP }.replace(old, new)), expected);
    }
}

fn times(reader: Reader, cells: &[&str]) -> Result<Vec<i64>> {
    let rows: String = cells.iter().map(|cell| format!("1\t2\t{cell}\n")).collect();
    Ok(read(&reader.column(Column::Time, "t"), format!("source\ttarget\tt\n{rows}"))?.edge_times().unwrap().to_vec())
}

/// The seconds are those of GNU `date +%s`.
#[test]
fn dates_are_read_in_their_usual_spellings() {
    let spellings = [
        "2024-03-31T14:05:00Z",
        "2024-03-31 16:05:00+02",
        "2024/03/31 14:05",
        "31.03.2024 14:05:00.000",
        "31/03/2024 14:05",
        "3/31/2024 2:05 PM",
        "31-MAR-2024 14:05 UTC",
        "March 31, 2024, 9:05 am -05:00",
    ];
    for text in spellings {
        assert_eq!(times(Reader::new(), &[text]).unwrap(), [1_711_893_900_000_000], "{text}");
    }
    let [january, february] = [1_704_153_600_000_000, 1_706_745_600_000_000];
    assert_eq!(times(Reader::new(), &["01/02/2024", "01/13/2024"]).unwrap()[0], january);
    assert_eq!(times(Reader::new(), &["01/02/2024", "13/01/2024"]).unwrap()[0], february);
    assert_eq!(times(Reader::new().day_first(true), &["01/02/2024"]).unwrap(), [february]);
    refused(times(Reader::new(), &["01/01/2024", "01/02/2024"]), "line 3...day or with the month...--day-first");
    refused(times(Reader::new(), &["13/01/2024", "01/13/2024"]), "line 3...if the day is first");
    refused(times(Reader::new(), &["01/02/24"]), "is not a time");
    assert_eq!(times(Reader::new(), &["1700000000000000001", "-3"]).unwrap(), [1_700_000_000_000_000_001, -3]);
    assert_eq!(times(Reader::new(), &["2", "1.5"]).unwrap(), [2_000_000, 1_500_000]);
}

#[test]
fn values_follow_their_edges_when_those_are_mirrored_or_dropped() {
    let reader =
        Reader::new().column(Column::Time, "t").column(Column::EdgeFeature, "f").undirected(true).no_self_loops(true);
    let data = read(&reader, "source,target,t,f\n2,2,9,9\n2,1,5,0.5\n1,2,5,0.5\n1,2,7,[3]\n").unwrap();
    assert_eq!((described(&data).as_str(), data.edge_times().unwrap()), ("1>2 1>2 2>1 2>1", &[5, 7, 5, 7][..]));
    assert_eq!(data.edge_features().unwrap().as_slice(), [0.5, 3.0, 0.5, 3.0]);
}

#[test]
fn a_dgl_folder_of_graphs_has_ids_within_each() {
    let scratch = Scratch::new();
    let meta = "dataset_name: d\nnode_data:\n- file_name: n.csv\nedge_data:\n- file_name: e.csv\ngraph_data:\n  file_name: g.csv\n";
    scratch.write("meta.yaml", meta);
    scratch.write("n.csv", "graph_id,node_id,feat,size\n7,0,\"1,2\",3\n5,0,\"[4, 5]\",6\n5,1,\"7,8\",9\n");
    scratch.write("e.csv", "graph_id,src_id,dst_id,feat,train_mask\n5,1,0,\"0.5,1\",\n7,0,0,\"2,3\",\n");
    scratch.write("g.csv", "graph_id,label,train_mask,test_mask\n5,0.25,True,False\n7,1.5,False,True\n");
    let data = Dataset::open(scratch.path()).unwrap();
    assert_eq!((data.format(), described(&data).as_str()), ("DGL CSV", "5/1>5/0:_E 7/0>7/0:_E"));
    assert_eq!(
        (values(&data), data.membership().unwrap()),
        (&[1., 2., 3., 4., 5., 6., 7., 8., 9.][..], &[1, 0, 0][..])
    );
    assert_eq!(
        (data.edge_features().unwrap().as_slice(), data.graph_values().unwrap()),
        (&[0.5, 1., 2., 3.][..], &[0.25, 1.5][..])
    );
    assert_eq!((data.graph_id(1).unwrap().as_str(), data.graph_mask(Split::Test).unwrap()), ("7", &[false, true][..]));
    scratch.write("e.csv", "graph_id,src_id,dst_id\n7,0,1\n");
    refused(Dataset::open(scratch.path()), "e.csv, line 2: the id \"7/1\" is not in...n.csv");
}

#[test]
#[ignore = "needs the data sets in SUNSTAR_TEST_DATA"]
fn real_dgl_folder_is_refused_as_dgl_refuses_it_and_read_once_mended() {
    refused(Dataset::open(real("formats/dgl_csv")), "nodes.csv, line 229: the id \"5\" is not in...graphs.csv");
    let scratch = Scratch::new();
    for name in ["meta.yaml", "nodes.csv", "edges.csv", "graphs.csv"] {
        let text = std::fs::read_to_string(real("formats/dgl_csv").join(name)).unwrap();
        scratch.write(name, if name == "graphs.csv" { format!("{}\n5,0,\n", text.trim_end()) } else { text });
    }
    let data = Dataset::open(scratch.path()).unwrap();
    assert_eq!([data.vertex_count(), data.graph().edge_count(), data.graph_count()], [228, 1078, 6]);
}

#[test]
fn adjacency_lists_are_read_in_their_usual_forms() {
    for text in [
        "# nx\n1 2 3\n2 3\n9\n",
        "1: 2 3\r\n2: 3\r\n9:\r\n",
        "1,2,3\n2,3,\n9,,\n",
        "1: 2, 3\n2: 3\n9:\n",
        "1:2,3\n2:3\n9:\n",
        "1: [2, 3]\n2: [3]\n9: []\n",
    ] {
        let data = read(&Reader::new().adjacency(true), text).unwrap();
        assert_eq!((described(&data).as_str(), ids(&data).join(" ").as_str()), ("1>2 1>3 2>3", "1 2 3 9"), "{text:?}");
    }
    assert_eq!(described(&Dataset::open(Scratch::new().write("g.adjlist", "a b c\nb a\n")).unwrap()), "a>b a>c b>a");
    let scratch = Scratch::new();
    [("train.txt", "0 0 1\n1 2\n"), ("test.txt", "1 0\n")]
        .into_iter()
        .for_each(|(name, text)| _ = scratch.write(name, text));
    let data = Reader::new().adjacency(true).bipartite(true).open(scratch.path()).unwrap();
    assert_eq!(
        (pairs(&data), members(data.edge_mask(Split::Test).unwrap())),
        (vec![(0, 0), (0, 1), (1, 2), (1, 0)], vec![3])
    );
}

#[test]
fn parquet_is_read_as_its_table_would_be_in_text() {
    for codec in ["snappy", "zstd"] {
        let path = fixture(&format!("parquet/pays.{codec}.parquet"));
        assert_is_the_shop(&shop("shop.yaml", &SHOP.replace("pays.csv", &format!("'{}'", path.display()))).unwrap());
    }
    let reader = Reader::new().vertices(fixture("parquet/things.parquet")).column(Column::Vector, "row");
    let data = read(&reader.text_ids(true), "source,target\n007,#b\n").unwrap();
    assert_eq!((described(&data).as_str(), values(&data)), ("007>#b", &[0.5, 1.125, 2.0, 3.0][..]));
    let whole = std::fs::read(fixture("parquet/pays.snappy.parquet")).unwrap();
    refused(read(&Reader::new(), &whole[..whole.len() - 20]), "graph: the file is damaged");
}
