//! Each subcommand's output, and its refusals.

use crate::command::failed;
use crate::*;
use sunstar::data::{Dataset, Split};

#[test]
fn train_prints_one_object() {
    let report = Folder::new().json("train --epochs 5");
    assert_eq!(
        (report["device"].as_str(), numbers(&report["loss"]).len(), numbers(&report["epoch_ms"]).len()),
        (Some("cpu"), 5, 5)
    );
    // An untrained model gives each class about the same chance.
    let chance = (Dataset::builtin().class_count() as f64).ln();
    approx::assert_relative_eq!(numbers(&report["loss"])[0], chance, max_relative = 0.05);
    assert!(report["compile_ms"].is_number() && (0.0..=1.0).contains(&report["val_accuracy"].as_f64().unwrap()));
}

#[test]
fn auto_says_what_it_took() {
    let output = Folder::new().run("train --epochs 0 --device auto");
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).starts_with("device: "));
}

#[test]
fn infer_gives_the_logits_that_training_scored() {
    let (folder, data) = (Folder::new(), Dataset::builtin());
    let report = folder.json("train --epochs 20 --save weights");
    folder.stdout("infer --weights weights --out logits.npy");
    let bytes = folder.read("logits.npy");
    let (header, body) = bytes.split_at(10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]])));
    let header = String::from_utf8_lossy(header).replace(' ', "");
    let shape = format!("({},{}", data.vertex_count(), data.class_count());
    assert!(header.contains("'<f4'") && header.contains(&shape), "{header}");

    let logits: Vec<f32> = body.chunks(4).map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap())).collect();
    let labelled = logits.chunks(data.class_count()).zip(data.check_trainable().unwrap().1);
    let tested: Vec<_> = labelled.zip(data.mask(Split::Test)).filter(|(_, is_in)| **is_in).collect();
    let right = tested.iter().filter(|((row, label), _)| row.iter().all(|logit| *logit <= row[**label as usize]));
    let accuracy = right.count() as f64 / tested.len() as f64;
    approx::assert_abs_diff_eq!(report["test_accuracy"].as_f64().unwrap(), accuracy, epsilon = 1e-6);

    folder.stdout("infer --weights weights --out logits.csv");
    assert_eq!(folder.text("logits.csv").lines().count(), 1 + data.vertex_count());
}

#[test]
fn explain_prints_each_stage() {
    let folder = Folder::new();
    let marks =
        [("plan", "by src"), ("ir", " = "), ("dot", "digraph"), ("c", "void ss_kernel"), ("cuda", "__global__")];
    for (stage, mark) in marks {
        assert!(folder.stdout(&format!("explain --model gat --emit {stage}")).contains(mark), "{stage}");
    }
    let plan = folder.stdout("explain --model gat");
    assert!(["S:", "D:", "E:", "A:"].iter().all(|kind| plan.contains(kind)), "{plan}");
}

#[test]
#[ignore = "needs NVRTC, which tests/run fetches"]
fn explain_prints_ptx() {
    assert!(Folder::new().stdout("explain --emit ptx").contains(".entry"));
}

#[test]
fn doctor_says_what_is_missing() {
    let folder = Folder::new();
    assert_eq!(folder.json("doctor")["cpu"]["works"], true);
    let report = command::json(&folder.command("doctor --json").env("SUNSTAR_CC", "absent").output().unwrap());
    assert_eq!((&report["cpu"]["works"], &report["reference"]["works"]), (&false.into(), &true.into()));
    assert!(report["cpu"]["detail"].as_str().unwrap().contains("install GCC or Clang"));
}

#[test]
fn wrong_flags_are_status_2() {
    let cases = [
        ("train --model gnc", "gcn"),
        ("train --dropout 1", "from 0 to less than 1"),
        ("train --lr nan", "a finite number"),
        ("train --threads 0", "--threads"),
        ("train --fanout 10", "each of the 2 layers"),
        ("infer --weights w --out logits.csv.gz", "names another format"),
        ("train --resume", "--checkpoint"),
        ("train --patience 3 --eval-every 0", "--patience needs evaluations"),
    ];
    cases.iter().for_each(|(line, message)| failed(&Folder::new().run(line), 2, message));
}

#[test]
fn bad_input_is_status_1_and_writes_nothing() {
    let folder = Folder::new();
    folder.stdout("train --epochs 0 --save weights --checkpoint run");
    let kept = || ["weights", "run"].map(|name| folder.read(name));
    let before = kept();
    let cases = [
        ("train --lr 1e30 --save out", "the loss is ... in step"),
        ("train --data absent.npz --save out", "absent.npz"),
        ("train --save absent/out", "cannot write absent/out"),
        ("train --init weights --hidden 5 --save out", "convs.0.bias...[16] in the file...[5] in the model"),
        ("train --checkpoint out --resume", "out"),
        (
            "infer --weights weights --model gat --out out",
            "weights was trained with --model gcn, but this command has --model gat",
        ),
        ("infer --weights weights --out ./weights", "would replace an input"),
        ("infer --weights absent --data absent --vertices weights --out weights", "would replace an input"),
        ("train --data ./weights --save weights", "would replace an input"),
        ("train --save out --checkpoint ./out", "would replace another output"),
        ("train --epochs 1 --lr 1e39 --save out", "would become ... in step 1"),
        ("train --epochs 1 --weight-decay 1e30 --save out", "after step 1, and is not saved"),
        ("train --epochs 1 --weight-decay 1e30 --checkpoint run --resume", "is not saved"),
    ];
    for (line, message) in cases {
        failed(&folder.run(line), 1, message);
        assert!(!folder.path("out").exists() && kept() == before, "{line}");
    }
}
