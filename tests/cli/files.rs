//! Weights and checkpoints say what they belong to. Those of the first release, and of other tools, do not.

use crate::command::failed;
use crate::*;
use safetensors::SafeTensors;

const DATA: &str = "--data edges.csv --vertices vertices.csv --device reference";

/// A folder with the files of `released`. Those of format 1 were made with [`DATA`], `--hidden 3` and `--seed 5`: the
/// checkpoint after two epochs, and the weights and their logits after four.
fn released() -> Folder {
    let folder = Folder::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/released")).unwrap().flatten() {
        std::fs::copy(file.path(), folder.path("").join(file.file_name())).unwrap();
    }
    let unlabelled = |line: &str| line.split(',').take(3).collect::<Vec<_>>().join(",") + "\n";
    let table: String = folder.text("vertices.csv").lines().map(unlabelled).collect();
    std::fs::write(folder.path("unlabelled.csv"), table).unwrap();
    folder
}

#[track_caller]
fn assert_notes(output: &Output, expected: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && expected.split("...").all(|part| message.contains(part)), "{message}");
}

#[track_caller]
fn assert_infers_as_released(folder: &Folder, flags: &str) {
    assert_answers(folder, &format!("{DATA} {flags}"), "logits.csv");
}

#[track_caller]
fn assert_answers(folder: &Folder, flags: &str, answers: &str) {
    folder.stdout(&format!("infer {flags} --out out.csv"));
    let [found, expected] = ["out.csv", answers].map(|name| {
        let text = folder.text(name);
        let cells: Vec<&str> = text.split([',', '\n']).collect();
        let words: String = cells.iter().filter(|cell| cell.parse::<f64>().is_err()).copied().collect();
        (words, cells.iter().filter_map(|cell| cell.parse().ok()).collect::<Vec<f64>>())
    });
    assert_eq!(found.0, expected.0);
    approx::assert_relative_eq!(found.1[..], expected.1[..], max_relative = 1e-5);
}

#[test]
fn released_files_infer_and_resume() {
    let folder = released();
    assert_infers_as_released(&folder, "--weights weights.safetensors --hidden 3");
    failed(&folder.run(&format!("infer {DATA} --weights weights.safetensors --out out.csv")), 1, "[3] in...--hidden");

    let (resume, old) =
        ("--hidden 3 --checkpoint checkpoint.safetensors --resume", folder.read("checkpoint.safetensors"));
    failed(&folder.run(&format!("train {DATA} {resume} --optimizer sgd")), 1, "--optimizer adam");
    assert_notes(&folder.run(&format!("train {DATA} {resume} --epochs 4 --save new")), "does not say which flags");
    assert!(folder.read("checkpoint.safetensors.old") == old);
    assert_infers_as_released(&folder, "--weights new");
}

/// These are of format 2, with the answers that they gave when they were saved.
#[test]
fn stored_notes_of_links_graphs_and_embedded_ids_mean_what_they_did() {
    let folder = released();
    let cases = [("links", "shop.yaml"), ("graphs", "molecules.yaml"), ("embedded", "edges.csv --vertices labels.csv")];
    for (name, data) in cases {
        let flags = format!("--data {data} --weights {name}.safetensors --device reference");
        assert_answers(&folder, &flags, &format!("{name}-answers.csv"));
    }
}

#[test]
fn infer_names_the_classes_only_if_they_are_known() {
    let folder = released();
    folder.stdout(&format!("train {DATA} --epochs 0 --save named"));
    std::fs::write(folder.path("others.csv"), folder.text("vertices.csv").replace("cat", "fox")).unwrap();
    let cases = [
        ("named", "unlabelled", ",prediction,logit_cat,logit_dog"),
        ("named", "others", ",prediction,logit_cat,logit_dog"),
        ("weights.safetensors --hidden 3", "unlabelled", ",class_index,logit_0,logit_1"),
    ];
    for (weights, table, heading) in cases {
        folder.stdout(&format!(
            "infer --weights {weights} {} --out out.csv",
            DATA.replace("vertices.", &format!("{table}."))
        ));
        assert!(folder.text("out.csv").contains(heading), "{}", folder.text("out.csv"));
    }
}

#[test]
fn infer_takes_the_model_from_its_weights() {
    let (folder, model) = (released(), "--model gat --layers 3 --hidden 2 --heads 3 --activation relu");
    folder.stdout(&format!("train {DATA} {model} --undirected --epochs 2 --save weights --checkpoint run"));
    let infer = |flags: &str| folder.run(&format!("infer {DATA} --out out.npy {flags}"));
    let logits = |flags: &str| {
        assert_notes(&infer(&format!("--undirected {flags}")), "");
        folder.read("out.npy")
    };
    let expected = logits(&format!("--weights weights {model}"));
    assert!(logits("--weights weights") == expected && logits("--weights run") == expected);
    // The last pair has weights of the same size.
    for flags in ["--activation elu", "--model gatv2", "--layers 2", "--hidden 3 --heads 2"] {
        failed(&infer(&format!("--weights weights {flags}")), 1, &format!("has {}", flags.replace(" --", " and --")));
    }
    failed(&infer("--weights weights --feature-columns a"), 1, "trained on 2 features, but this data has 1");
    assert_notes(&infer("--weights weights"), "trained with --undirected");

    folder.stdout(&format!("train {DATA} --undirected --init weights --epochs 0 --save again"));
    assert!(folder.read("again") == folder.read("weights"));
    assert_notes(&folder.run(&format!("train {DATA} --init weights --epochs 0 --activation elu")), "--activation relu");
}

#[test]
fn columns_are_not_taken_for_each_other() {
    let folder = released();
    let table = folder.text("vertices.csv");
    let swapped = |line: &str| {
        let mut cells: Vec<&str> = line.split(',').collect();
        cells.swap(1, 2);
        cells.join(",") + "\n"
    };
    std::fs::write(folder.path("swapped.csv"), table.lines().map(swapped).collect::<String>()).unwrap();
    std::fs::write(folder.path("renamed.csv"), table.replacen(",b,", ",c,", 1)).unwrap();
    folder.stdout(&format!("train {DATA} --init weights.safetensors --hidden 3 --epochs 0 --save named"));
    let on = |table: &str, line: &str| folder.run(&format!("{line} {}", DATA.replace("vertices.", table)));
    for line in ["infer --weights named --out out.csv", "train --init named --epochs 0"] {
        failed(&on("swapped.", line), 1, r#"column "a" where this data has "b"...--feature-columns "a,b""#);
        assert_notes(&on("renamed.", line), r#"column "b" where this data has "c""#);
    }
    std::fs::rename(folder.path("swapped.csv"), folder.path("vertices.csv")).unwrap();
    assert_infers_as_released(&folder, "--weights named --feature-columns a,b");
}

#[test]
fn another_run_is_not_resumed() {
    let (folder, batches) = (released(), "--model sage --fanout 2,-1 --batch-size 2");
    folder.stdout(&format!("train {DATA} {batches} --epochs 3 --checkpoint run"));
    let (before, resume) =
        (folder.read("run"), |flags: &str| folder.run(&format!("train --checkpoint run --resume {flags}")));
    let table = folder.text("vertices.csv");
    for (name, from, to) in [("label", "dog,test", "cat,test"), ("split", "test", "train"), ("x", "0.25", "0.3")] {
        std::fs::write(folder.path(&format!("{name}.csv")), table.replace(from, to)).unwrap();
        failed(&resume(&DATA.replace("vertices.", &format!("{name}."))), 1, "other data...--data");
    }
    let cases = [
        ("--optimizer sgd", "with --optimizer adam, but this command has --optimizer sgd"),
        ("--fanout 2,-1 --batch-size 3", "with --batch-size 2, but this command has --batch-size 3"),
        ("--fanout 2,2", "--fanout 2,-1"),
        ("--seed 1", "--seed 0"),
        ("--activation elu", "--activation relu"),
        ("--undirected", "other data...--undirected"),
    ];
    cases.iter().for_each(|(flags, message)| failed(&resume(&format!("{DATA} {flags}")), 1, message));
    assert!(folder.read("run") == before && !folder.path("run.old").exists());

    assert_notes(&resume(&format!("{DATA} --epochs 4 --lr 0.001")), "--lr 0.01, but this command has --lr 0.001");
    assert!(folder.read("run.old") == before);
}

#[test]
fn a_checkpoint_gives_the_flags_that_are_left_out() {
    let folder = released();
    let flags = "--model gat --hidden 2 --heads 2 --optimizer sgd --lr 0.3 --weight-decay 0 --dropout 0.1 --dtype f64 \
                 --seed 9 --fanout -1,1 --batch-size 3";
    folder.stdout(&format!("train {DATA} {flags} --epochs 4 --checkpoint unbroken"));
    folder.stdout(&format!("train {DATA} {flags} --epochs 2 --checkpoint resumed"));
    folder.stdout(&format!("train {DATA} --epochs 4 --checkpoint resumed --resume"));
    assert!(folder.read("resumed") == folder.read("unbroken") && !folder.path("resumed.old").exists());
}

#[test]
fn a_damaged_file_is_refused_and_kept() {
    let folder = released();
    folder.stdout(&format!("train {DATA} --epochs 1 --checkpoint run --save weights"));
    for (name, line) in [
        ("run", "train --checkpoint run --resume"),
        ("weights", "train --init weights"),
        ("weights", "infer --weights weights --out out.npy"),
    ] {
        let mut bytes = folder.read(name);
        bytes.iter_mut().rev().take(256).for_each(|byte| *byte = 0);
        std::fs::write(folder.path(name), &bytes).unwrap();
        failed(&folder.run(&format!("{line} {DATA}")), 1, &format!("{name}: it is damaged"));
        assert!(folder.read(name) == bytes);
    }
}

#[test]
fn the_hint_for_other_peoples_keys_can_be_followed() {
    let folder = released();
    let bytes = folder.read("weights.safetensors");
    let infer = |[first, second]: [&str; 2]| {
        let rename = |(key, view): (String, _)| (key.replace("convs.0", first).replace("convs.1", second), view);
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter().map(rename);
        safetensors::serialize_to_file(tensors, None, &folder.path("theirs")).unwrap();
        let output = folder.run(&format!("infer {DATA} --hidden 3 --weights theirs --out out.csv"));
        failed(&output, 1, "which the model lacks...--rename");
        String::from_utf8(output.stderr).unwrap()
    };
    for layers in [["conv1", "conv2"], ["module.convs.0", "module.convs.1"], ["gc9", "gc10"], ["first", "second"]] {
        let message = infer(layers);
        assert_infers_as_released(
            &folder,
            &format!("--hidden 3 --weights theirs {}", message.split_once("try ").unwrap().1),
        );
    }
    // Their names' order is not the layers'.
    assert!(!infer(["hidden", "final"]).contains("try "));
    assert_infers_as_released(&folder, "--hidden 3 --weights theirs --rename hidden=convs.0,final=convs.1");
}
