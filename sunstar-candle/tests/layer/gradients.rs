use crate::*;
use sunstar::{Graph, Inputs, Mode};

/// A loss that weighs each element differently.
fn weighed(x: &Tensor) -> Result<Tensor> {
    (x * random(x.dims(), 99).to_dtype(x.dtype())?)?.sqr()?.sum_all()
}

#[test]
fn two_gats_agree_with_index_select_and_index_add() -> Result<()> {
    // Duplicates, loops, a hub, and ten vertices with no edge.
    let mut rng = fastrand::Rng::with_seed(1);
    let edges = (0..300).map(|at| (rng.usize(..30), if at % 3 == 0 { 7 } else { rng.usize(..30) }));
    let graph = Graph::new(40, edges.collect::<Vec<_>>()).unwrap();
    let (graphs, ends) = (Inputs::new().graph("edges", &graph), by_hand::looped_ends(&graph)?);
    let (map, x) = (VarMap::new(), variable(&[40, 6], 2));
    let layer = Layer::new(&by_hand::program(6, 2, 3), &["y", "attention"], builder(&map), 3)?;
    let variables = [map.all_vars(), vec![x.clone()]].concat();
    assert_eq!(variables.len(), 5);

    // The layer is applied twice, so its weights get two gradients, and the second input is no variable.
    let twice = |gat: &dyn Fn(&Tensor) -> Result<Vec<Tensor>>| {
        let first = gat(&x)?;
        weighed(&gat(&first[0].tanh()?)?[0].t()?)? + weighed(&first[1])?
    };
    let ours = |x: &Tensor| layer.forward(&graphs, &[("x", x)], Mode::Eval);
    let theirs = |x: &Tensor| by_hand::gat(&builder(&map), &ends, x, 2, 3).map(Vec::from);
    for (found, expected) in ours(&x)?.iter().zip(theirs(&x)?) {
        assert_close("an output", found, &expected);
    }
    assert_same(&twice(&ours)?, &twice(&theirs)?, &variables);
    Ok(())
}

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Five inputs and three outputs, the second of which has no gradient.
fn wide() -> Result<Layer> {
    layer(&["first", "largest", "second"], |t| {
        let rows = t.vertices("rows");
        let [a, b, c, d, e] = NAMES.map(|name| rows.input(name, [3]));
        t.output("first", a * b + c);
        t.output("largest", a.argmax(-1));
        t.output("second", (d * e * a).sum(-1));
    })
}

fn both_wide(layer: &Layer, inputs: [&Tensor; 5]) -> Result<[Vec<Tensor>; 2]> {
    let [a, b, c, d, e] = inputs;
    let largest = a.argmax_keepdim(1)?.to_dtype(DType::I64)?;
    let expected = vec![((a * b)? + c)?, largest, ((d * e)? * a)?.sum_keepdim(1)?];
    Ok([layer.forward(&Inputs::new(), &NAMES.into_iter().zip(inputs).collect::<Vec<_>>(), Mode::Eval)?, expected])
}

#[test]
fn any_outputs_of_many_inputs_may_reach_the_loss() -> Result<()> {
    let variables = [1, 2, 3, 4, 5].map(|seed| variable(&[4, 3], seed));
    let [ours, theirs] = both_wide(&wide()?, variables.each_ref().map(Var::as_tensor))?;
    assert_close("the ids", &ours[1], &theirs[1]);
    assert!(!ours[1].track_op());
    for used in [&[0, 2][..], &[0], &[2]] {
        let loss = |all: &[Tensor]| weighed(&Tensor::cat(&used.iter().map(|&at| &all[at]).collect::<Vec<_>>(), 1)?);
        assert_same(&loss(&ours)?, &loss(&theirs)?, &variables);
    }
    Ok(())
}

#[test]
fn inputs_may_be_strided_offset_constant_or_the_same() -> Result<()> {
    let variables = [variable(&[3, 4], 1), variable(&[9, 3], 2), variable(&[1, 3], 3)];
    let (transposed, offset) = (variables[0].t()?, variables[1].narrow(0, 5, 4)?);
    let inputs = [&offset, &transposed, &variables[2].broadcast_as((4, 3))?, &random(&[4, 3], 4), &offset];
    let [ours, theirs] = both_wide(&wide()?, inputs)?.map(|all| weighed(&all[0])? + weighed(&all[2])?);
    assert_same(&ours?, &theirs?, &variables);
    Ok(())
}

#[test]
fn backward_passes_that_fail_or_run_at_once_do_not_mix() -> Result<()> {
    let variables = [1, 2, 3, 4, 5].map(|seed| variable(&[4, 3], seed));
    let [ours, theirs] = both_wide(&wide()?, variables.each_ref().map(Var::as_tensor))?;
    let check = |at: usize| assert_same(&weighed(&ours[at]).unwrap(), &weighed(&theirs[at]).unwrap(), &variables);
    // Candle visits the right operand first, so this fails after the first output has left its cotangent.
    let broken = (candle_nn::ops::sigmoid(&ours[2])?.apply_op1(NoGradient)?.sum_all()? + ours[0].sum_all()?)?;
    assert!(broken.backward().is_err());
    check(2);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || (0..50).for_each(|_| check(thread % 2 * 2)));
        }
    });
    Ok(())
}

struct NoGradient;

impl candle_core::CustomOp1 for NoGradient {
    fn name(&self) -> &'static str {
        "no gradient"
    }

    fn cpu_fwd(
        &self,
        storage: &candle_core::CpuStorage,
        layout: &candle_core::Layout,
    ) -> Result<(candle_core::CpuStorage, candle_core::Shape)> {
        Ok((storage.clone(), layout.shape().clone()))
    }
}

pub fn square(dtype: sunstar::DType) -> Result<Layer> {
    layer(&["y"], |t| t.output("y", t.with_dtype(dtype).vertices("rows").input("x", [2]).square()))
}

#[test]
fn a_contiguous_input_is_read_in_place() -> Result<()> {
    let x = Var::new(&[[0f32, 0.0], [1.0, 2.0]], &Cpu)?;
    let y = square(sunstar::DType::F32)?.forward(&Inputs::new(), &[("x", &x.narrow(0, 1, 1)?)], Mode::Eval)?;
    assert_eq!(numbers(&y[0]), [1.0, 4.0]);
    // The variable is not left locked, and the gradient is that at its new value, as with candle's own `sqr`.
    x.set(&Tensor::new(&[[0f32, 0.0], [5.0, 7.0]], &Cpu)?)?;
    assert_eq!(numbers(y[0].backward()?.get(&x).unwrap()), [0.0, 0.0, 10.0, 14.0]);
    Ok(())
}

#[test]
fn every_floating_point_type_and_no_rows() -> Result<()> {
    use sunstar::DType as Ours;
    for (ours, theirs) in
        [(Ours::F16, DType::F16), (Ours::BF16, DType::BF16), (Ours::F32, DType::F32), (Ours::F64, DType::F64)]
    {
        for (given, squares, doubles) in [(&[1.5, -3.0][..], &[2.25, 9.0][..], &[3.0, -6.0][..]), (&[], &[], &[])] {
            let x = Var::from_tensor(&Tensor::from_slice(given, (given.len() / 2, 2), &Cpu)?.to_dtype(theirs)?)?;
            let y = square(ours)?.forward(&Inputs::new(), &[("x", &x)], Mode::Eval)?.remove(0);
            let gradient = y.backward()?.remove(&x).unwrap();
            assert_eq!((y.dtype(), gradient.dtype()), (theirs, theirs));
            assert_eq!((&numbers(&y)[..], &numbers(&gradient)[..]), (squares, doubles));
        }
    }
    Ok(())
}

#[test]
fn ids_and_masks_come_from_candle() -> Result<()> {
    let layer = layer(&["y"], |t| {
        let rows = t.vertices("rows");
        t.output("y", t.input("table", [3, 2]).pick(rows.ids("ids", 3)).rows_where(rows.mask("mask")).sum());
    })?;
    let (table, mask) = (variable(&[3, 2], 1), Tensor::new(&[1u8, 0, 1, 1], &Cpu)?);
    for dtype in [DType::U32, DType::I64] {
        let ids = Tensor::new(&[2u32, 1, 0, 2], &Cpu)?.to_dtype(dtype)?;
        let found = layer.forward(&Inputs::new(), &[("table", &table), ("ids", &ids), ("mask", &mask)], Mode::Eval)?;
        let expected = table.index_select(&Tensor::new(&[2u32, 0, 2], &Cpu)?, 0)?.sum(0)?;
        assert_same(&weighed(&found[0])?, &weighed(&expected)?, std::slice::from_ref(&table));
    }
    Ok(())
}

#[test]
fn dropout_follows_the_seed_in_both_passes() -> Result<()> {
    let layer = layer(&["y"], |t| t.output("y", t.vertices("rows").input("x", [8]).dropout(0.5)))?;
    let x = Var::ones((8, 8), DType::F32, &Cpu)?;
    let run =
        |x: &Tensor, mode| Ok::<_, candle_core::Error>(layer.forward(&Inputs::new(), &[("x", x)], mode)?.remove(0));
    let (first, second) = (run(&x, Mode::Train { seed: 1 })?, run(&x, Mode::Train { seed: 2 })?);
    assert_ne!(numbers(&first), numbers(&second));
    assert_eq!(numbers(first.backward()?.get(&x).unwrap()), numbers(&first));
    assert_eq!(numbers(&run(&x, Mode::Eval)?), [1.0; 64]);

    let untracked = run(&x.detach(), Mode::Train { seed: 1 })?;
    assert_eq!(numbers(&untracked), numbers(&first));
    assert!(!untracked.track_op());
    Ok(())
}
