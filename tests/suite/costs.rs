//! A small change to a program makes a small change to its cost: wide integers, computed ids and awkward widths.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(
    differences_of_times_are_exact,
    gradients_pass_through_a_double_side_computation,
    computed_ids_pick_rows_and_return_gradients,
    an_infinite_gradient_stays_in_its_own_entry,
);

/// Two attention layers on features that are scaled by each vertex's age.
fn aged_attention(times: DType) -> Program {
    Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let [now, born] = ["now", "born"].map(|name| vertices.with_dtype(times).input(name, [1]));
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [64]) * (now - born).cast(DType::F32));
        let y = (0..2).fold(x, |h, layer| GatConv::new(8).heads(8).apply(t / layer, g, h).elu());
        Adam::new(0.01).minimize(t, y.square().mean(0).rows().mean());
    })
    .unwrap()
}

#[test]
fn a_wide_integer_leaves_the_rest_in_single_precision() {
    let [narrow, wide] = [DType::F32, DType::I64].map(|times| {
        let (device, program) = (Device::cpu_with_threads(1), aged_attention(times));
        let (x, time) =
            (tensor(&device, [4000, 64], &random(4000 * 64, 0)), typed(&device, times, [4000], &[1.0; 4000]));
        let inputs = Inputs::new().graph("g", &awkward_graph(4000, 0, 0)).tensor("x", &x);
        let inputs = inputs.tensor("now", &time).tensor("born", &time);
        program.step(&mut program.init(&device, 0).unwrap(), &inputs, []).unwrap();
        let kernels = program.plan_step([]).unwrap().c().unwrap();
        (device.peak_bytes(), kernels.iter().filter(|kernel| kernel.contains("#define SS_DOUBLE 1")).count())
    });
    assert_eq!((narrow.1, wide.1), (0, 1));
    assert!(wide.0 < narrow.0 + narrow.0 / 50, "{wide:?} and {narrow:?}");
}

fn differences_of_times_are_exact(device: &Device) {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, time) = (t.edges("g", vertices, vertices), vertices.with_dtype(DType::I64).input("time", [1]));
        let x = vertices.input("x", [1]);
        t.output(
            "y",
            g.update(|v| v.in_neighbors().map(|u| (v.get(time) - u.get(time)).cast(DType::F32) * u.get(x)).sum()),
        );
        t.output("earlier", g.update(|v| v.in_neighbors().map(|u| u.get(time).lt(v.get(time)).cast(DType::F32)).sum()));
    })
    .unwrap();
    // Seconds, milliseconds and nanoseconds since 1970, and both ends of the range.
    for start in [1_700_000_000, 1_700_000_000_000, 1_700_000_000_000_000_001, i64::MAX - 10, i64::MIN] {
        let time = Tensor::new(device, [3], &[start, start + 3, start + 10]).unwrap();
        let inputs = Inputs::new().graph("g", &Graph::new(3, [(0, 1), (1, 2), (2, 0), (0, 2)]).unwrap());
        let inputs = inputs.tensor("time", &time).tensor("x", &tensor(device, [3], &[0.5, 2.0, 0.25]));
        let [y, earlier] = program.run(&program.init(device, 0).unwrap(), &inputs, ["y", "earlier"]).unwrap();
        assert_eq!((numbers(&y), numbers(&earlier)), (vec![-2.5, 1.5, 19.0], vec![0.0, 1.0, 2.0]), "from {start}");
    }
}

fn gradients_pass_through_a_double_side_computation(device: &Device) {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (time, rate) = (vertices.with_dtype(DType::I64).input("time", [1]), t.param("rate", [1], Init::Const(0.5)));
        let wave = (time * rate).sin().cast(DType::F32);
        t.output("wave", wave);
        t.output("slope", wave.rows().sum().grad(rate));
    })
    .unwrap();
    let times = [1_700_000_001i64, 1_700_000_002];
    let inputs = Inputs::new().tensor("time", &Tensor::new(device, [2], &times).unwrap());
    let [wave, slope] = program.run(&program.init(device, 0).unwrap(), &inputs, ["wave", "slope"]).unwrap();
    let times = times.map(|time| time as f64);
    assert_close("wave", &numbers(&wave), &times.map(|time| (time / 2.0).sin()), 1e-6);
    assert_close("slope", &numbers(&slope), &[times.iter().map(|time| time * (time / 2.0).cos()).sum()], 1e-6);
}

/// The rows of `table` that the largest of each row's scores names.
fn codebook(entries: usize, width: usize) -> Program {
    Program::trace(|t| {
        let (vertices, table) = (t.vertices("vertices"), t.input("table", [entries, width]));
        let y = table.pick(vertices.input("scores", [entries]).argmax(0));
        t.output("y", y);
        t.output("slope", y.dot(vertices.input("weights", [width])).rows().sum().grad(table));
    })
    .unwrap()
}

fn computed_ids_pick_rows_and_return_gradients(device: &Device) {
    for (entries, width) in [(5, 3), (17, 1), (8, 64), (64, 47)] {
        let [table, scores, weights] =
            [entries * width, 90 * entries, 90 * width].map(|size| random(size, size as u64));
        let (mut y, mut slope) = (Vec::<f64>::new(), vec![0.0; entries * width]);
        for (scores, weights) in scores.chunks(entries).zip(weights.chunks(width)) {
            let id = (0..entries).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
            y.extend(&table[id * width..][..width]);
            slope[id * width..].iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight);
        }
        let inputs = Inputs::new()
            .tensor("table", &tensor(device, [entries, width], &table))
            .tensor("scores", &tensor(device, [90, entries], &scores))
            .tensor("weights", &tensor(device, [90, width], &weights));
        let program = codebook(entries, width);
        let found = program.run(&program.init(device, 0).unwrap(), &inputs, ["y", "slope"]).unwrap();
        assert_eq!(numbers(&found[0]), y);
        assert_close("slope", &numbers(&found[1]), &slope, 1e-6);
    }
}

fn an_infinite_gradient_stays_in_its_own_entry(device: &Device) {
    let (program, mut scores) = (codebook(20, 2), [0.0; 40]);
    scores[21] = 1.0;
    let inputs = Inputs::new()
        .tensor("table", &tensor(device, [20, 2], &[1.0; 40]))
        .tensor("scores", &tensor(device, [2, 20], &scores))
        .tensor("weights", &tensor(device, [2, 2], &[f64::INFINITY, 1.0, 2.0, 3.0]));
    let slope = numbers(&program.run(&program.init(device, 0).unwrap(), &inputs, "slope").unwrap());
    assert!(!slope[0].is_finite());
    assert_eq!(slope[1..], [&[1.0, 2.0, 3.0], &[0.0; 36][..]].concat());
}

/// The most elements that a kernel of the plan works on for one row.
fn largest_frame(plan: &Plan) -> usize {
    let plan = plan.to_string();
    let kernels =
        plan.lines().filter(|line| [". rows ", ". sweep ", ". total "].iter().any(|kind| line.contains(kind)));
    let size =
        |line: &str| line.split_whitespace().nth(2).unwrap().split('x').map(|n| n.parse::<usize>().unwrap()).product();
    kernels.map(size).max().unwrap()
}

#[test]
fn computed_ids_read_one_row_of_the_table() {
    for entries in [8, 16, 64] {
        let plan = codebook(entries, 256).plan_run("y").unwrap();
        assert_eq!(largest_frame(&plan), 256, "{plan}");
    }
}

#[test]
fn no_width_makes_a_kernel_work_on_its_square() {
    for (heads, width) in [(2, 4096), (2, 4099), (3, 5000), (1, 4099), (7, 47)] {
        let program = Program::trace(|t| {
            let vertices = t.vertices("vertices");
            let g = t.edges("g", vertices, vertices);
            let h = GatV2Conv::new(width).heads(heads).dropout(0.6).apply(t / 0, g, vertices.input("x", [4])).elu();
            let y = TransformerConv::new(width).heads(heads).apply(t / 1, g, h.linear(t / 2, 4));
            Adam::new(0.01).minimize(t, y.square().mean(0).rows().mean());
        });
        let plan = program.unwrap().plan_step([]).unwrap();
        assert_eq!(largest_frame(&plan), heads * width, "{plan}");
    }
}
