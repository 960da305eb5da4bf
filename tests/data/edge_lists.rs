//! Edge lists and triples in one file.

use crate::support::*;
use sunstar::data::{Column, Reader};

#[track_caller]
fn check(reader: &Reader, text: impl AsRef<[u8]>, expected: &str) {
    let shown = text.as_ref().escape_ascii().to_string();
    let data = read(reader, text).unwrap_or_else(|error| panic!("{shown}: {error}"));
    assert_eq!(described(&data), expected, "{shown}");
}

#[test]
fn sparse_ids_are_numbered_in_order_and_kept() {
    let data = read(&Reader::new(), "# a comment\r\n7\t900\r\n900\t5000000000\r\n").unwrap();
    assert_eq!(pairs(&data), [(0, 1), (1, 2)]);
    assert_eq!(ids(&data), ["7", "900", "5000000000"]);
    assert_eq!(data.id(3), None);
    assert_eq!(pairs(&read(&Reader::new(), "2 0\n1 2\n").unwrap()), [(2, 0), (1, 2)]);
}

#[test]
fn a_list_of_numbers_reads_alike_however_it_is_saved() {
    let texts = [
        "1 20\n20 3\n3 1",
        "  1 \t 20 \r 20   3 # inline\r3\t1\r\x1a",
        "\u{feff}1, 20\n\n20, 3\n,\n3, 1\n",
        "sep=;\nFrom;To;\n1;20;\n20;3;\n3;1;\n",
        "My graph,\nExported today,\n\nSOURCE,Target\n\"1\",\"20\"\n20.0,3\n3,1.00\n",
        "Who knows whom in town\nalpha|beta\n1|20\n20|3\n3|1\n",
        "dst,note,src\n20,\"a,\nb\",1\n3,,20\n1,\"\"\"\",3\n",
        "% by NumPy\n1.000e+00 2.000e+01\n2.000e+01 3.000e+00\n3.000e+00 1.000e+00\n",
        ",0,1\n0,1,20\n1,20,3\n2,3,1\n",
        "\"V1\" \"V2\"\n\"1\" 1 2e+01\n\"2\" 20 3\n\"3\" 3 1\n",
        "# to\tfrom\n20\t1\n3\t20\n1\t3\n",
        "1 20 {}\n20 3 {'colour': 'dark red'}\n3 1 {}\n",
        "3\n1 20\n20 3\n3 1\n",
        "20 20 3\n1 20\n20 3\n3 1\n",
    ];
    for text in texts {
        check(&Reader::new(), text, "1>20 20>3 3>1");
    }
}

#[test]
fn many_ids_are_told_apart() {
    let edges = |glue: &str| (0..5000).map(|n| format!("v{}{glue}v{}", n * 7 % 3001, n % 2003 + 1)).collect::<Vec<_>>();
    check(&Reader::new(), edges(",").join("\n"), &edges(">").join(" "));
}

#[test]
fn names_read_alike_in_every_encoding() {
    let text = "source,target\r\nZoë Ng,\"Lee, Al\"\r\n\"Lee, Al\",1984\r\n";
    let marked = format!("\u{feff}{text}");
    let encodings = [
        text.into(),
        text.replace('ë', "e\u{308}").replace(" N", "\u{a0}N").into(),
        text.chars().map(|letter| letter as u8).collect(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
    ];
    for bytes in encodings {
        check(&Reader::new(), bytes, "Zoë Ng>Lee, Al Lee, Al>1984");
    }
}

#[test]
fn only_quotes_around_a_whole_field_are_dropped() {
    let cases = [
        (r#""a"b,ab"#, r#""a"b>ab"#),
        (r#""a" or "b",a or "b""#, r#""a" or "b">a or "b""#),
        (r#" "a, b" , "c ""d""" "#, r#"a, b>c "d""#),
        (r#"5'2",a""b"#, r#"5'2">a""b"#),
    ];
    for (row, expected) in cases {
        check(&Reader::new(), format!("src,dst\nx,y\ny,x\n{row}\n"), &format!("x>y y>x {expected}"));
    }
    check(&Reader::new().separator(' '), "src dst\n\"a b\"\t \"c\td\"\n", "a b>c\td");
}

#[test]
fn a_third_column_is_a_weight_or_a_relation() {
    let cases = [
        ("5 1 0.5\n1 2 -2e1\n", "5>1=0.5 1>2=-20"),
        ("5;1;0,5\n1;2;1,234\n", "5>1=0.5 1>2=1.234"),
        ("Weight,Target,Source\n0.5,b,a\n\u{2212}2,c,b\n", "a>b=0.5 b>c=-2"),
        ("a b {'weight': 3, 'kind': 'x'}\nb c {}\n", "a>b=3 b>c=1"),
        ("a\tlikes\tb\nb\tlikes\tc\n", "a>b:likes b>c:likes"),
        ("a b likes\nb c likes\n", "a>b:likes b>c:likes"),
        ("007 is 010\n010 has 123\n", "007>010:is 010>123:has"),
        ("head,tail,relation\n4,5,9\n5,4,2\n", "4>5:9 5>4:2"),
        ("u v\nv w\n", "u>v v>w"),
    ];
    for (text, expected) in cases {
        check(&Reader::new(), text, expected);
    }
}

#[test]
fn a_first_line_of_counts_is_no_edge() {
    let data = sunstar::data::Dataset::open(fixture("tables/counted.txt")).unwrap();
    assert_eq!(described(&data), "1>2 2>3 3>4 4>1 1>3");
    assert!(has_note(&data, "line 1: taken as counts"));
    let ring: String = (0..20).map(|vertex| format!("{vertex} {}\n", (vertex + 1) % 20)).collect();
    refused(read(&Reader::new(), format!("20 90\n{ring}")), "line 1: ...20 rows follow, so the file may be cut short");
}

#[test]
fn each_ambiguity_names_an_option_that_settles_it() {
    let new = Reader::new;
    let ends = |source, target| new().column(Column::Source, source).column(Column::Target, target);
    let cases = [
        ("3 2\n0 1\n1 2\n", "line 1: ...--header yes", new().header(true), "0>1 1>2"),
        ("3 2\n0 1\n1 2\n", "line 1: ...--header no", new().header(false), "3>2 0>1 1>2"),
        ("boss,clerk\na,b\nb,c\n", "line 1: ...--header yes", new().header(true), "a>b b>c"),
        ("a;b;1,234\nb;c;2\n", "line 1: ...--decimal-comma", new().decimal_comma(true), "a>b=1.234 b>c=2"),
        ("1 2\n2 3\nTotal 2\n", "line 3: the id \"Total\"...--text-ids", new().text_ids(true), "1>2 2>3 Total>2"),
        ("1 07\n7 1\n", "07 and 7...--text-ids", new().text_ids(true), "1>07 7>1"),
        ("a,b\n#c,a\nb,a\n", "line 2: ...--text-ids", new().text_ids(true), "a>b #c>a b>a"),
        ("1,1.23457E+11\n", "line 1: ...rounded...--text-ids", new().text_ids(true), "1>1.23457E+11"),
        (
            "1 2 5 99\n2 3 6 99\n",
            "line 1: ...--source-column",
            ends("1", "2").column(Column::Weight, "3"),
            "1>2=5 2>3=6",
        ),
        ("n,p,q\n0,5,6\n1,6,7\n", "line 2: ...--source-column", ends("P", "q"), "5>6 6>7"),
        ("time,p,q\n9,5,6\n4,6,7\n", "line 2: ...--source-column", ends("p", "q"), "5>6 6>7"),
        ("graph_id,src,dst\n0,0,1\n1,0,1\n", "graph_id...--source-column", ends("src", "dst"), "0>1 0>1"),
        ("src,dst,dst\n1,2,3\n", "two columns are called \"dst\"", ends("1", "3"), "1>3"),
        ("a:b\nb:c\n", "line 1: ...--separator", new().separator(':'), "a>b b>c"),
    ];
    for (text, message, settled, expected) in cases {
        refused(read(&new(), text), message);
        check(&settled, text, expected);
    }
    check(&new().column(Column::Weight, "none"), "5 1 99\n1 2 98\n", "5>1 1>2");
}

#[test]
fn broken_rows_get_their_line() {
    let cases = [
        ("0 1\r1 2\r\r2\r", "graph, line 4: 2 fields are expected, but it has 1"),
        ("0,1\r\n1,2\r\n2,3,4\r\n", "line 3: 2 fields are expected, but it has 3"),
        ("9\n0 1\n1 2\n", "line 1: ...does not count the 2 edges"),
        ("1 2\n2 3 0.5\n3 1 0.1\n", "line 1: it has 2 fields, not 3"),
        ("0 1\n1 -1\n", "line 2: the id \"-1\" is not a whole number"),
        ("0 1\n1 2.5\n", "line 2: the id \"2.5\""),
        ("7;1.007\n1.007;2.007\n", "line 1: the point in \"1.007\""),
        ("0,1\n1,\n1,2\n", "line 2: the id in column 2 is empty"),
        ("0,1\n#REF!,2\n1,2\n", "line 2: \"#REF!\" is a failed formula"),
        ("5 1 0.5\n1 2 inf\n", "line 2: \"inf\" in column 3 is not a finite f32"),
        ("5;1;0,5\n1;2;1.234\n", "line 2: ...has a point"),
        ("src,dst\na,b\nsrc,dst\nb,a\n", "line 3: the header appears again"),
        ("source,target\n5,1,3\n5,2,4\n", "line 1: the header has 2 fields, but the rows have 3"),
        ("a,b\nb,\"c\nc,a\n", "line 2: a quote opens here"),
        ("# Nodes: 3 Edges: 5\n0 1\n1 2\n", "line 1: this comment counts 5 edges, but the file ends after 2"),
        ("0 1\n1 2\n\0\0\0", "line 3: this is binary data"),
        ("source,target\n", "it holds no edges"),
        ("", "it holds no edges"),
    ];
    for (text, message) in cases {
        refused(read(&Reader::new(), text), message);
    }
    refused(read(&Reader::new().column(Column::Weight, "wieght"), "u,v,weight\n1,2,3\n"), "did you mean \"weight\"");
    refused(read(&Reader::new().separator('é'), "1 2\n"), "cannot separate fields");
}

#[test]
fn undirected_merges_duplicates_and_keeps_relations_apart() {
    let undirected = Reader::new().undirected(true);
    check(&undirected, "1 0\n0 1\n1 0\n2 2\n1 2\n", "0>1 1>0 1>2 2>1 2>2");
    check(&undirected, "1 0 2\n0 1 5\n2 2 3\n", "0>1=5 1>0=5 2>2=3");
    check(&undirected, "a r b\nb s a\nb r a\n", "a>b:r a>b:s b>a:r b>a:s");
    check(&Reader::new().no_self_loops(true), "1 0 2\n2 2 3\n0 1 5\n", "1>0=2 0>1=5");
}

#[test]
fn doubtful_first_rows_are_noted() {
    let open = |text| read(&Reader::new(), text).unwrap();
    assert!(has_note(&open("payee,payer\n1,2\n2,0\n"), "source: \"payee\"; target: \"payer\"; --source-column"));
    assert_eq!(described(&open("receiver,sender\n1,2\n")), "2>1");
}
