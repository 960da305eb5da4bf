//! What `train --profile` writes: a flame graph, a timeline, and each kernel against the machine's ceilings.

use super::report::{Outcome, tell};
use serde_json::json;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::path::Path;
use sunstar::{Device, Init, Inputs, Profile, Program, Span, Tensor};

pub fn write(profile: &Profile, device: &Device, folder: &Path) -> Outcome {
    let mut stacks: BTreeMap<String, u128> = BTreeMap::new();
    profile
        .spans()
        .iter()
        .for_each(|span| *stacks.entry(span.frames.join(";")).or_default() += span.own_time.as_nanos());
    let folded: String =
        stacks.iter().map(|(stack, nanoseconds)| format!("{stack} {}\n", nanoseconds / 1000)).collect();
    let mut options = inferno::flamegraph::Options::default();
    (options.title, options.count_name, options.hash) =
        (format!("sunstar train on {device}"), "microseconds".into(), true);
    let mut flame = Vec::new();
    inferno::flamegraph::from_lines(&mut options, folded.lines(), &mut flame)?;

    let table = table(profile, ceilings(device)?);
    let files = [
        ("stacks.folded", folded.as_bytes()),
        ("flame.svg", &flame),
        ("timeline.json", &timeline(profile)?),
        ("kernels.txt", table.as_bytes()),
    ];
    for (name, content) in files {
        let path = folder.join(name);
        let made = tempfile::Builder::new().prefix(".sunstar-").make_in(folder, |path| File::create_new(path));
        let written = made.and_then(|mut file| file.write_all(content).and_then(|()| Ok(file.persist(&path)?)));
        written.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    tell(format_args!(
        "{table}wrote flame.svg, timeline.json (for ui.perfetto.dev) and kernels.txt in {}",
        folder.display()
    ));
    Ok(())
}

/// Chrome's trace format.
fn timeline(profile: &Profile) -> serde_json::Result<Vec<u8>> {
    let event = |span: &Span| {
        let (start, time) = (span.start.as_secs_f64() * 1e6, span.time.as_secs_f64() * 1e6);
        let args = json!({ "within": span.frames.join(" > "), "bytes": span.bytes, "imbalance": span.imbalance });
        json!({ "name": span.frames.last(), "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": time, "args": args })
    };
    serde_json::to_vec(&json!({ "traceEvents": profile.spans().iter().map(event).collect::<Vec<_>>() }))
}

/// The bytes a second of a kernel that streams a large table, and the operations a second of a large matmul.
fn ceilings(device: &Device) -> sunstar::Result<[f64; 2]> {
    // An interpreter or a simulator would take minutes over sizes that mean nothing to it.
    let is_slow = ["reference", "simulated"].iter().any(|word| device.to_string().contains(word));
    let (rows, width) = if is_slow { (64, 64) } else { (1 << 17, 512) };
    let program = Program::trace(|t| {
        let (long, short) = (t.vertices("long").input("long", [width]), t.vertices("short").input("short", [width]));
        t.output("copy", long + 1.0);
        t.output("product", short.matmul(t.param("matrix", [width, width], Init::Glorot)));
    })?;
    let table = |rows: usize| Tensor::new(device, [rows, width], &vec![1.0f32; rows * width]);
    let (state, inputs) =
        (program.init(device, 0)?, Inputs::new().tensor("long", &table(rows)?).tensor("short", &table(rows / 8)?));
    let best = |output: &str, work: fn(&Span) -> Option<f64>| {
        let (outcome, profile) =
            Profile::record(|| (0..5).try_for_each(|_| program.run(&state, &inputs, output).map(drop)));
        outcome.map(|()| {
            profile.spans().iter().filter_map(|span| Some(work(span)? / span.time.as_secs_f64())).fold(0.0, f64::max)
        })
    };
    Ok([best("copy", |span| span.bytes)?, best("product", |span| span.flops)?])
}

/// A line for each kernel of a training step, with its median time.
fn table(profile: &Profile, [bandwidth, speed]: [f64; 2]) -> String {
    // The kernels of a step end before it does, and come in the same order every time.
    let (mut kernels, mut next): (Vec<Vec<&Span>>, _) = (Vec::new(), 0);
    for span in profile.spans().iter().filter(|span| span.frames.get(1).is_some_and(|call| call == "step")) {
        if span.bytes.is_none() {
            next = 0;
            continue;
        }
        next = (next..kernels.len()).find(|&at| kernels[at][0].frames == span.frames).unwrap_or(kernels.len());
        kernels.resize(kernels.len().max(next + 1), Vec::new());
        kernels[next].push(span);
        next += 1;
    }
    kernels.iter_mut().for_each(|spans| spans.sort_by_key(|span| span.time));
    let steps = kernels.iter().map(Vec::len).max().unwrap_or(1);
    let each_step = |spans: &Vec<&Span>| spans[spans.len() / 2].time.as_secs_f64() * spans.len() as f64 / steps as f64;
    let total: f64 = kernels.iter().map(each_step).sum();

    let mut text = format!(
        "ceilings measured now: {:.1} GB/s streaming, {:.0} GFLOP/s in a matmul\n",
        bandwidth / 1e9,
        speed / 1e9
    );
    text += "a gathered row counts each time it is read, so a sweep whose rows stay in a cache can pass 100%\n";
    text += "      ms  share        MB            rate  ceiling  imbalance  kernel\n";
    for spans in &kernels {
        let span = spans[spans.len() / 2];
        let (seconds, bytes) = (span.time.as_secs_f64(), span.bytes.unwrap_or_default());
        let (rate, unit, ceiling) =
            span.flops.map_or((bytes / seconds, "GB/s", bandwidth), |flops| (flops / seconds, "GFLOP/s", speed));
        let imbalance = span.imbalance.map_or("-".into(), |ratio| format!("{ratio:.2}"));
        let (title, within) =
            span.frames[2..].split_last().map_or(("", String::new()), |(title, within)| (title, within.join(", ")));
        let (ms, share) = (seconds * 1e3, each_step(spans) / total * 100.0);
        _ = writeln!(
            text,
            "{ms:8.3} {share:5.1}% {:9.2} {:7.1} {unit:7} {:7.0}% {imbalance:>10}  {title}  [{within}]",
            bytes / 1e6,
            rate / 1e9,
            rate / ceiling * 100.0
        );
    }
    text + &format!("{:8.3} in all\n", total * 1e3)
}
