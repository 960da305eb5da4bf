//! Links and whole graphs, from files to answers.

use crate::command::failed;
use crate::{Folder, assert_same_losses};
use std::fmt::Write;

impl Folder {
    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn figure(&self, line: &str, name: &str) -> f64 {
        self.json(line)[name].as_f64().unwrap()
    }

    fn rows(&self, name: &str) -> Vec<Vec<String>> {
        self.text(name).lines().map(|line| line.split(',').map(String::from).collect()).collect()
    }
}

/// Each user makes five payments, and the third has a label. It is a fraud if the one before it is large, or else
/// the one after it.
fn payments(users: usize, signal_is_past: bool) -> Folder {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(1));
    let (mut people, mut pays) = ("id,age\n".to_string(), "user,item,when,amount,fraud\n".to_string());
    for user in 0..users {
        writeln!(people, "u{user},{}", rng.u8(18..80)).unwrap();
        let (start, is_fraud) = (rng.u32(..100_000), rng.bool());
        for at in 0..5 {
            let amount = if is_fraud && at == if signal_is_past { 1 } else { 3 } { 900 } else { rng.u32(1..100) };
            let label = if at == 2 { u8::from(is_fraud).to_string() } else { String::new() };
            writeln!(pays, "u{user},i{},{},{amount},{label}", rng.u8(..40), start + at).unwrap();
        }
    }
    folder.write("users.csv", people);
    folder.write("pays.csv", pays);
    let pays =
        "{file: pays.csv, from: user, to: item, time-column: when, feature-columns: [amount], label-column: fraud}";
    folder.write("shop.yaml", format!("vertices:\n  user: {{file: users.csv}}\n  item:\nedges:\n  pays: {pays}\n"));
    folder
}

/// Users in four circles, each of which likes ten items of its own.
fn tastes() -> Folder {
    let (folder, mut rng, mut text) = (Folder::new(), fastrand::Rng::with_seed(2), "user,item\n".to_string());
    for (user, item) in (0..120).flat_map(|user| (0..10).map(move |item| (user, user % 4 * 10 + item))) {
        (rng.f32() < 0.7).then(|| writeln!(text, "u{user},=i{item}"));
    }
    folder.write("likes.csv", text);
    folder
}

/// Paths of three kinds of atom and two of bond. The class says whether any bond is double, and the value counts them.
fn molecules() -> Folder {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(3));
    let mut tables = ["molecule,id,kind\n", "molecule,source,target,order\n", "id,label,doubles\n"].map(String::from);
    for molecule in 0..150 {
        let (atoms, mut doubles) = (rng.usize(3..8), 0);
        for atom in 0..atoms {
            writeln!(tables[0], "m{molecule},{atom},{}", rng.u8(..3)).unwrap();
            if atom > 0 {
                let order = if rng.f32() < 0.2 { 2 } else { 1 };
                doubles += order - 1;
                writeln!(tables[1], "m{molecule},{},{atom},{order}", atom - 1).unwrap();
            }
        }
        writeln!(tables[2], "m{molecule},{},{}.5", ["plain", "double"][doubles.min(1)], 100 + doubles).unwrap();
    }
    ["atoms.csv", "bonds.csv", "all.csv"].into_iter().zip(tables).for_each(|(name, text)| folder.write(name, text));
    let start = "vertices:\n  atom: {file: atoms.csv, graph-column: molecule}\n\
                 edges:\n  bond: {file: bonds.csv, graph-column: molecule, feature-columns: [order]}\ngraphs: {file: all.csv";
    folder.write("classes.yaml", format!("{start}}}"));
    folder.write("values.yaml", format!("{start}, value-columns: [doubles]}}"));
    folder
}

#[test]
fn a_signal_in_the_past_is_found_and_one_in_the_future_is_not() {
    let line = "train --data shop.yaml --hidden 16 --epochs 6 --batch-size 64 --held-out 0.5 --save weights";
    // With 500 labels in the test, chance has a deviation of 0.026.
    approx::assert_abs_diff_eq!(payments(2000, false).figure(line, "test_roc_auc"), 0.5, epsilon = 0.08);
    let folder = payments(2000, true);
    assert!(folder.figure(line, "test_roc_auc") > 0.9);

    folder.stdout("infer --data shop.yaml --weights weights --out answers.csv");
    let (answers, given) = (folder.rows("answers.csv"), folder.rows("pays.csv"));
    assert_eq!(answers[0], ["source", "target", "prediction", "logit_0", "logit_1"]);
    assert!(
        answers.len() == given.len() && answers.iter().zip(&given).skip(1).all(|(answer, row)| answer[..2] == row[..2])
    );
    assert!(answers.iter().zip(&given).filter(|(answer, row)| answer[2] == row[4]).count() > 1800);
    failed(&folder.run("infer --data shop.yaml --weights weights --out pays.csv"), 1, "would replace an input");
    folder.write("shop.yaml", folder.text("shop.yaml").replace("time-column: when,", ""));
    failed(&folder.run("infer --data shop.yaml --weights weights --out answers.csv"), 1, "the times of \"pays\"");
}

#[test]
fn each_model_recommends_a_circles_own_items_under_their_ids() {
    let (folder, data) = (tastes(), "--data likes.csv --bipartite yes");
    for model in [
        "sage --epochs 25 --lr 0.02 --batch-size 64",
        "hgt --heads 2 --epochs 25 --lr 0.02 --batch-size 64",
        "lightgcn --epochs 60",
    ] {
        let line = format!("train {data} --model {model} --hidden 8 --top 5 --save weights");
        // A random order would find 5 in about 34.
        assert!(folder.figure(&line, "test_recall_at_5") > 0.85, "{model}");
        folder.stdout(&format!("infer {data} --weights weights --for u5,u2 --top 1 --out best.csv"));
        let (best, likes) = (folder.rows("best.csv"), folder.text("likes.csv"));
        assert_eq!((best[0].join(" ").as_str(), best.len()), ("source relation rank target score", 3));
        for (row, (user, circle)) in best[1..].iter().zip([("u5", 1), ("u2", 2)]) {
            let item: usize = row[3].strip_prefix("'=i").unwrap().parse().unwrap();
            assert!(
                row[0] == user && item / 10 == circle && !likes.contains(&format!("{user},=i{item}\n")),
                "{model}: {row:?}"
            );
        }
    }
    failed(&folder.run(&format!("infer {data} --weights weights --for u999 --out best.csv")), 1, "the id \"u999\"");
}

#[test]
fn later_data_may_have_its_ids_in_another_order_and_for_a_sampled_model_new_ones() {
    let folder = tastes();
    let backwards =
        String::from_iter(folder.text("likes.csv").split_inclusive('\n').skip(1).collect::<Vec<_>>().into_iter().rev());
    folder.write("backwards.csv", format!("user,item\n{backwards}"));
    folder.write("newer.csv", format!("user,item\nnew,=i11\nnew,=i12\nnew,=i13\n{backwards}"));
    let line = |data: &str, user: &str| {
        format!("infer --data {data}.csv --bipartite yes --weights weights --for {user} --top 3 --out best.csv")
    };
    let best = |data: &str, user: &str| {
        folder.stdout(&line(data, user));
        Vec::from_iter(folder.rows("best.csv")[1..].iter().map(|row| row[3].clone()))
    };
    for model in ["lightgcn", "sage --fanout -1,-1 --epochs 25 --lr 0.02"] {
        folder.stdout(&format!("train --data likes.csv --bipartite yes --hidden 8 --save weights --model {model}"));
        assert_eq!(best("backwards", "u5,u2"), best("likes", "u5,u2"), "{model}");
        if model == "lightgcn" {
            failed(&folder.run(&line("newer", "u5")), 1, "no embedding for the id \"new\"");
        }
    }
    assert!(best("newer", "new").iter().all(|item| item.starts_with("'=i1") && item.len() == 5));
}

/// A user's class shows only in the amounts of all its payments, and its links have no times.
#[test]
fn links_are_served_as_they_were_evaluated() {
    let (folder, mut text) = (Folder::new(), "user,item,amount,kind\n".to_string());
    for (user, at) in (0..200).flat_map(|user| (0..4).map(move |at| (user, at))) {
        writeln!(text, "u{user},i{at},{},k{}", if at == 0 { 1 + user % 2 * 50 } else { 1 }, user % 2).unwrap();
    }
    folder.write("pays.csv", text);
    let data = "--data pays.csv --bipartite yes --edge-feature-columns amount --edge-label-column kind";
    assert_eq!(folder.figure(&format!("train {data} --hidden 8 --epochs 40 --save weights"), "test_accuracy"), 1.0);
    folder.stdout(&format!("infer {data} --weights weights --out found.csv"));
    assert!(
        folder.rows("found.csv").iter().zip(folder.rows("pays.csv")).skip(1).all(|(found, row)| found[2] == row[3])
    );
}

/// Links at random have nothing to learn, so a better figure than chance would come from a link's own reverse.
#[test]
fn a_link_that_is_stored_both_ways_does_not_give_itself_away() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(4));
    let pairs = Vec::from_iter((0..3000).map(|_| (rng.usize(..1000), rng.usize(..1000))));
    folder.write(
        "there.csv",
        "source,target\n".to_string() + &String::from_iter(pairs.iter().map(|(u, v)| format!("{u},{v}\n"))),
    );
    folder.write(
        "back.csv",
        "source,target\n".to_string() + &String::from_iter(pairs[9..].iter().map(|(u, v)| format!("{v},{u}\n"))),
    );
    let edges = "there: {file: there.csv, from: a, to: b}, back: {file: back.csv, from: b, to: a}";
    folder.write("both.yaml", format!("vertices: {{a: , b: }}\nedges: {{{edges}}}"));
    for data in ["there.csv --undirected --task links", "both.yaml --predict there"] {
        let line = format!("train --data {data} --hidden 16 --batch-size 256 --held-out 0.4 --top 0");
        approx::assert_abs_diff_eq!(folder.figure(&line, "test_roc_auc"), 0.5, epsilon = 0.08);
    }
}

#[test]
fn whole_graphs_are_classified_and_measured_by_their_edges_features() {
    let (folder, flags) = (molecules(), "--undirected --hidden 16 --layers 2 --lr 0.01 --epochs 40");
    assert!(folder.figure(&format!("train --data classes.yaml {flags} --save classes"), "test_roc_auc") > 0.95);
    // The best constant misses by about 0.6.
    assert!(folder.figure(&format!("train --data values.yaml {flags} --patience 40 --save values"), "test_mae") < 0.2);
    for name in ["classes", "values"] {
        folder.stdout(&format!("infer --data classes.yaml --undirected --weights {name} --out {name}.csv"));
    }
    let [given, classes, values] = ["all.csv", "classes.csv", "values.csv"].map(|name| folder.rows(name));
    assert_eq!([classes[0].join(" "), values[0].join(" ")], ["id prediction logit_double logit_plain", "id value_1"]);
    let number = |text: &str| text.parse::<f64>().unwrap();
    let is_right = |&at: &usize| {
        given[at][..2] == classes[at][..2] && (number(&given[at][2]) - number(&values[at][1])).abs() < 0.5
    };
    assert!((1..=150).filter(is_right).count() > 140);
}

#[test]
fn vertices_without_features_get_embeddings() {
    let (folder, data) = (tastes(), "--data likes.csv --vertices circles.csv --undirected");
    folder.write(
        "circles.csv",
        "id,label\n".to_string() + &String::from_iter((0..120).map(|user| format!("u{user},c{}\n", user % 4))),
    );
    for flags in ["", "--model sage --fanout 5,5 --batch-size 32 --optimizer adagrad --lr 0.05"] {
        assert_eq!(folder.figure(&format!("train {data} --epochs 40 --save weights {flags}"), "test_accuracy"), 1.0);
        folder.stdout(&format!("infer {data} --weights weights --out found.csv"));
        assert_eq!(folder.rows("found.csv")[8][..2], ["u7", "c3"]);
    }
    folder.write("likes.csv", folder.text("likes.csv") + "new,=i1\n");
    failed(
        &folder.run("infer --data likes.csv --weights weights --out found.csv"),
        1,
        "no embedding for the id \"new\"",
    );
}

fn small_jobs() -> [(Folder, &'static str, &'static str); 4] {
    [
        (payments(60, true), "--data shop.yaml", "--batch-size 16 --held-out 0.4"),
        (tastes(), "--data likes.csv --bipartite yes", "--model hgt --heads 2 --batch-size 300 --dropout 0.1"),
        (tastes(), "--data likes.csv --bipartite yes", "--model rgcn --batch-size 300 --negatives 2"),
        (molecules(), "--data values.yaml", "--layers 1"),
    ]
}

fn assert_resumes_to_the_same_bits(folder: &Folder, data: &str, flags: &str) {
    let line = |rest: &str| format!("train {data} --hidden 4 {flags} --patience 9 {rest}");
    folder.stdout(&line("--epochs 3 --save unbroken"));
    folder.stdout(&line("--epochs 1 --checkpoint run"));
    folder.stdout(&format!("train {data} --epochs 3 --checkpoint run --resume --save resumed"));
    assert!(folder.read("resumed") == folder.read("unbroken"), "{flags}");
}

#[test]
fn each_task_resumes_to_the_same_bits_and_is_served_from_a_saved_program() {
    for (folder, data, flags) in small_jobs() {
        assert_resumes_to_the_same_bits(&folder, data, flags);
        folder.stdout("export --weights resumed --out program");
        folder.stdout(&format!("infer {data} --weights resumed --out one.csv"));
        folder.stdout(&format!("infer {data} --program program --out other.csv"));
        assert_eq!(folder.text("one.csv"), folder.text("other.csv"));
    }
}

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn each_task_follows_the_cpu_on_cuda_and_resumes_there() {
    for (folder, data, flags) in small_jobs() {
        let [cpu, cuda] = ["cpu", "cuda"]
            .map(|device| folder.json(&format!("train {data} --hidden 4 {flags} --epochs 2 --device {device}")));
        assert_same_losses(&cuda, &cpu, 1e-3);
        assert_resumes_to_the_same_bits(&folder, &format!("{data} --device cuda"), flags);
    }
}

#[test]
fn flags_that_do_not_suit_the_model_are_warned_of_or_refused() {
    let (folder, line) = (tastes(), "train --data likes.csv --bipartite yes --epochs 0");
    let said = |line: &str| String::from_utf8(folder.run(line).stderr).unwrap();
    let warned = |line: &str| {
        Vec::from_iter(said(line).lines().filter_map(|line| Some(line.split_once("does not use --")?.1.to_owned())))
    };
    assert_eq!(warned("train --epochs 0 --heads 2 --hidden 4 --negatives=3"), ["heads", "negatives"]);
    assert_eq!(warned(&format!("{line} --model lightgcn --fanout 3 --dropout 0.1 --top 3")), ["dropout", "fanout"]);
    failed(&folder.run(&format!("{line} --model appnp")), 2, "--task links has no --model appnp, only sage");
    failed(&folder.run(&format!("{line} --predict hates")), 1, "no relation \"hates\"...\"edge\"");
    failed(&folder.run(&format!("{line} --task graphs")), 1, "no labelled graphs");
}
