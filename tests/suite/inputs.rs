//! What a call is given is checked before any kernel runs, and a call that fails changes nothing.

use crate::support::*;
use expect_test::expect;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(
    bad_inputs_are_named,
    a_loss_that_is_not_finite_leaves_the_state,
    a_gradient_that_is_not_finite_is_traced_to_its_parameter,
    a_call_needs_only_its_own_inputs,
    tensors_convert
);

fn program() -> Program {
    Program::trace(|t| {
        let papers = t.vertices("papers");
        let (g, x) = (t.edges("cites", papers, papers), papers.input("features", [2]));
        let logits = GcnConv::new(3).apply(t / "conv", g, x);
        let loss = cross_entropy(logits, papers.ids("labels", 3)).rows().mean();
        t.output("logits", logits);
        t.output("chosen", logits.rows_where(papers.mask("chosen")).sum());
        t.output("first", papers.prefix("first").input("z", [1]) + 1.0);
        Sgd::new(t.input("rate", [1])).momentum(0.9).minimize(t, loss);
    })
    .unwrap()
}

fn good(device: &Device) -> Inputs {
    let inputs = Inputs::new()
        .graph("cites", &Graph::new(3, [(0, 1), (1, 2)]).unwrap())
        .tensor("rate", &tensor(device, [], &[0.1]));
    inputs
        .tensor("features", &tensor(device, [3, 2], &random(6, 0)))
        .tensor("labels", &Tensor::new(device, [3], &[0, 1, 2]).unwrap())
}

fn bad_inputs_are_named(device: &Device) {
    let program = program();
    let mut state = program.init(device, 0).unwrap();
    let (zeros, ids) = (
        |shape: &[usize]| tensor(device, shape, &vec![0.0; shape.iter().product()]),
        |ids: [i64; 3]| Tensor::new(device, [3], &ids).unwrap(),
    );
    let bad = [
        good(device).tensor("feature", &zeros(&[3, 2])),
        good(device).tensor("conv.bias", &zeros(&[3])),
        good(device).graph("cite", &Graph::new(3, []).unwrap()),
        good(device).graph("cites", &Graph::bipartite(3, 4, []).unwrap()),
        good(device).tensor("features", &zeros(&[2, 2])),
        good(device).tensor("features", &zeros(&[3, 5])),
        good(device).tensor("features", &zeros(&[3, 2]).cast(DType::F64).unwrap()),
        good(device).tensor("labels", &ids([0, -1, 2])),
        good(device).tensor("labels", &ids([0, 1, 3])),
        good(device).tensor("z", &zeros(&[4])),
        good(device).tensor("labels", &zeros(&[3])),
        good(device).tensor("chosen", &ids([0, 1, 2])),
        good(device).tensor("rate", &zeros(&[2])),
        Inputs::new().tensor("features", &zeros(&[3, 2])),
    ];
    let mut errors: Vec<Error> = bad.iter().map(|inputs| program.step(&mut state, inputs, []).unwrap_err()).collect();
    errors.push(program.run(&state, &bad[13], "logits").unwrap_err());
    errors.push(program.run(&state, &good(device), "logit").unwrap_err());
    errors.push(program.vjp(&["logits"], &["labels"]).unwrap_err());
    errors.push(state.set("conv.bias", &zeros(&[4])).unwrap_err());
    errors.push(Graph::new(3, [(0, 1), (0, 3)]).unwrap_err());
    errors.push(Tensor::new(device, [2, 2], &[1.0f32; 3]).unwrap_err());
    errors.push(zeros(&[3, 2]).take_rows(&[0, 3]).unwrap_err());
    errors.push(zeros(&[3, 2]).scalar().unwrap_err());
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Input) && state.steps() == 0);
    expect![[r#"
        the program has no input "feature"
        help: did you mean "features"?
        the program has no input "conv.bias"
        help: it is part of the state: use `State::set`
        the program has no graph "cite"
        help: did you mean "cites"?
        "cites" has 4 destinations, but "cites" has 3 sources
        help: both must have one for each of "papers"
        "features" has 2 rows, but "cites" has 3 sources
        help: both must have one for each of "papers"
        the input "features": its shape is [3, 5], but the program declares [rows, 2]
        the input "features": it is f64, but the program declares f32
        help: write `1.0f32`, since `1.0` is an f64; or use `Tensor::cast`, or `with_dtype`
        the input "labels": row 1 has the id -1, but ids are from 0 to 2
        help: give a row that has none any valid id, and mask it out
        the input "labels": row 2 has the id 3, but ids are from 0 to 2
        there are 4 of "first", but they are a prefix of the 3 of "papers"
        the input "labels": it is f32, but the program declares i64
        help: make it from integers, or convert it with `Tensor::cast`
        the input "chosen": it is i64, but the program declares bool
        help: a mask has a `bool` for each row, and is not a list of rows; `Tensor::cast` converts 0 and 1
        the input "rate": its shape is [2], but the program declares [1]
        the input "labels" is missing
        help: add `.tensor("labels", &tensor)`
        the graph "cites" is missing
        help: add `.graph("cites", &graph)`
        the program has no output "logit"
        help: did you mean "logits"?
        "labels" is i64, which has no gradient
        "conv.bias" is f32 [3], and cannot be set to f32 [4]
        edge 1 (0 -> 3) has destination 3, but there are 3 vertices
        help: vertices are numbered from 0
        3 elements do not fill a tensor of shape [2, 2]
        entry 1 asks for row 3, but the tensor has 3
        a tensor of shape [3, 2] is not one number
        help: use `to_vec`
    "#]]
    .assert_eq(&errors.iter().map(|error| format!("{error}\n")).collect::<String>());
}

#[test]
#[ignore = "needs a GPU, or the simulated one that tests/run sets up"]
fn cuda_refuses_a_tensor_of_the_host() {
    let program = program();
    let error =
        program.run(&program.init(&Device::cuda(0).unwrap(), 0).unwrap(), &good(&Device::cpu()), "logits").unwrap_err();
    assert!(error.to_string().contains("but the state is on cuda:0"), "{error}");
}

fn a_loss_that_is_not_finite_leaves_the_state(device: &Device) {
    let program = program();
    let mut state = program.init(device, 0).unwrap();
    program.step(&mut state, &good(device), []).unwrap();
    let contents = |state: &State| {
        (state.steps(), state.names().map(|name| numbers(state.get(name).unwrap())).collect::<Vec<_>>())
    };
    let before = contents(&state);
    let error = program
        .step(&mut state, &good(device).tensor("features", &tensor(device, [3, 2], &[f64::NAN; 6])), [])
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotFinite && error.to_string().starts_with("the loss is NaN in step 2"),
        "{error}"
    );
    assert_eq!(contents(&state), before);
}

fn a_gradient_that_is_not_finite_is_traced_to_its_parameter(device: &Device) {
    // The loss is 0, where a square root has no finite slope.
    let program = Program::trace(|t| Sgd::new(0.1).minimize(t, t.param("w", [1], Init::Const(0.0)).square().sqrt()));
    let program = program.unwrap();
    let mut state = program.init(device, 0).unwrap();
    let error = program.step(&mut state, &Inputs::new(), []).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFinite);
    assert!(error.to_string().starts_with("\"w\" would become NaN in step 1"), "{error}");
    assert_eq!((state.steps(), numbers(state.get("w").unwrap())), (0, vec![0.0]));
}

fn a_call_needs_only_its_own_inputs(device: &Device) {
    let program = program();
    let (state, inputs) =
        (program.init(device, 0).unwrap(), Inputs::new().tensor("z", &tensor(device, [2], &[1.0, 2.0])));
    let first = program.run(&state, &inputs, "first").unwrap();
    assert_eq!((first.shape(), numbers(&first)), (&[2, 1][..], vec![2.0, 3.0]));
}

fn tensors_convert(device: &Device) {
    let array = ndarray::array![[1.0f32, 2.0, 3.5], [4.0, 5.0, 6.0]];
    let transposed = Tensor::from_array(device, &array.t()).unwrap();
    assert_eq!(transposed.to_array::<f32, ndarray::Ix2>().unwrap(), array.t());
    assert_eq!(transposed.take_rows(&[1, 0, 1]).unwrap().to_vec::<usize>().unwrap(), [2, 5, 1, 4, 2, 5]);
    assert_eq!(transposed.to_vec::<i64>().unwrap_err().to_string(), "element 4 is 3.5, which is no i64");
    let large = [i64::MAX, (1 << 53) + 1];
    assert_eq!(
        Tensor::from_owner(device, [2], large).unwrap().to(&Device::cpu()).unwrap().to_vec::<i64>().unwrap(),
        large
    );
    assert!(Tensor::new(device, [1], &[u64::MAX]).is_err());
}

#[test]
fn ids_beyond_single_precision_compare_exactly() {
    let program = Program::trace(|t| {
        let rows = t.vertices("rows");
        t.output("same", rows.ids("a", 1 << 25).eq(rows.ids("b", 1 << 25)));
    })
    .unwrap();
    let ids = |ids: [usize; 2]| Tensor::new(&Device::cpu(), [2], &ids.map(|id| (1 << 24) + id)).unwrap();
    let inputs = Inputs::new().tensor("a", &ids([0, 1])).tensor("b", &ids([1, 1]));
    assert_eq!(
        program.run(&program.init(&Device::cpu(), 0).unwrap(), &inputs, "same").unwrap().to_vec::<bool>().unwrap(),
        [false, true]
    );
}

#[test]
fn whole_inputs_beyond_single_precision_stay_exact() {
    let program = Program::trace(|t| {
        t.output("latest", t.with_dtype(DType::I64).vertices("events").input("time", [1]).rows().max());
    });
    let (program, device) = (program.unwrap(), Device::cpu());
    let inputs = Inputs::new().tensor("time", &Tensor::new(&device, [2], &[1_700_000_001i64, 1_700_000_003]).unwrap());
    let latest = program.run(&program.init(&device, 0).unwrap(), &inputs, "latest").unwrap();
    assert_eq!(latest.to_vec::<i64>().unwrap(), [1_700_000_003]);
}
