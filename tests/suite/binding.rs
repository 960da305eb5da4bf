//! A program written a call at a time, as a binding to another language does, with that language's lines.

use sunstar::binding::*;
use sunstar::*;

/// One call, from a line of a Python file.
fn at(builder: &Builder, line: u32, body: impl for<'t> FnOnce(Scope<'t>) -> Result<Handle>) -> Handle {
    builder.call("layer.py", line, 0, body).unwrap()
}

/// A builder, with its edges and a table of their vertices.
fn declared() -> (Builder, Handle, Handle) {
    let builder = Builder::new("layer.py", 1);
    let papers = at(&builder, 2, |t| Ok(t.vertices("papers").into()));
    let cites = at(&builder, 3, |t| Ok(t.edges("cites", papers.vertices(t)?, papers.vertices(t)?).into()));
    let x = at(&builder, 4, |t| Ok(papers.vertices(t)?.input("x", [1]).into()));
    (builder, cites, x)
}

fn run(program: &Program, output: &str) -> Result<Vec<f32>> {
    let device = Device::cpu();
    let inputs = Inputs::new()
        .graph("cites", &Graph::new(3, [(0, 2), (1, 2), (2, 0)])?)
        .tensor("x", &Tensor::new(&device, [3], &[1.0f32, 2.0, 4.0])?);
    program.run(&program.init(&device, 0)?, &inputs, output)?.to_vec()
}

#[test]
fn attention_is_written_with_no_closure_and_its_plan_names_the_foreign_line() -> Result<()> {
    let (b, cites, x) = declared();
    let v = at(&b, 5, |t| Ok(begin_update(cites.edges(t)?).into()));
    // alpha = softmax(u.x for u in v.in_neighbors)
    let each = at(&b, 6, |t| Ok(begin_loop(v.vertex(t)?.in_neighbors()).into()));
    let u = at(&b, 6, |t| Ok(loop_item(each.each_neighbor(t)?).into()));
    let score = at(&b, 6, |t| Ok(u.neighbor(t)?.get(x.value(t)?).into()));
    let alpha = at(&b, 6, |t| Ok(end_loop(each.each_neighbor(t)?, score.value(t)?).softmax().into()));
    // return sum(u.x * a for u, a in zip(v.in_neighbors, alpha))
    let each = at(&b, 7, |t| Ok(begin_loop(v.vertex(t)?.in_neighbors()).into()));
    let u = at(&b, 7, |t| Ok(loop_item(each.each_neighbor(t)?).into()));
    let a = at(&b, 7, |t| Ok(loop_item(each.each_neighbor(t)?.zip(alpha.each_value(t)?)).1.into()));
    let term = at(&b, 7, |t| Ok((u.neighbor(t)?.get(x.value(t)?) * a.value(t)?).into()));
    let sum = at(&b, 7, |t| Ok(end_loop(each.each_neighbor(t)?, term.value(t)?).sum().into()));
    // The builder and its handles may move to another thread.
    let finish = move || {
        let y = at(&b, 5, |t| Ok(end_update(v.vertex(t)?, sum.value(t)?).into()));
        at(&b, 8, |t| y.value(t).inspect(|&y| t.output("y", y)).map(Handle::from));
        b.finish()
    };
    let program = std::thread::spawn(finish).join().unwrap()?;

    let e = std::f32::consts::E;
    let expected = [4.0, 0.0, (1.0 + 2.0 * e) / (1.0 + e)];
    let found = run(&program, "y")?;
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6), "{found:?}");
    let plan = program.plan_run("y")?.to_string();
    assert!(plan.contains("[forward, layer.py:6]") && !plan.contains(".rs"), "{plan}");

    let traced = Program::trace(|t| {
        let papers = t.vertices("papers");
        let (cites, x) = (t.edges("cites", papers, papers), papers.input("x", [1]));
        let y = cites.update(|v| {
            let alpha = v.in_neighbors().map(|u| u.get(x)).softmax();
            v.in_neighbors().zip(alpha).map(|(u, a)| u.get(x) * a).sum()
        });
        t.output("y", y);
    })?;
    assert_eq!(program.plan_run("y")?.ir(), traced.plan_run("y")?.ir());
    Ok(())
}

#[test]
fn a_call_may_make_calls_and_then_has_its_own_line_again() -> Result<()> {
    let (b, cites, x) = declared();
    b.call("layer.py", 5, 0, |t| {
        let y = cites.edges(t)?.map(|u, _| {
            let u = Handle::from(u);
            at(&b, 6, |t| Ok((u.neighbor(t)?.get(x.value(t)?) * 3.0).into())).value(t).unwrap()
        });
        t.output("y", y);
        t.output("refused", y.require(t.constant([0.0]), "no"));
        Ok(())
    })?;
    let program = b.finish()?;
    assert_eq!(run(&program, "y")?, [3.0, 6.0, 12.0]);
    assert_eq!(run(&program, "refused").unwrap_err().to_string(), "layer.py:5: no");
    Ok(())
}

#[test]
fn handles_keep_a_scope_a_direction_and_a_mask() -> Result<()> {
    let (b, cites, x) = declared();
    let scope = at(&b, 5, |t| Ok((t / "layer").tied().with_dtype(DType::F64).into()));
    let back = at(&b, 6, |t| Ok(cites.edges(t)?.reversed().into()));
    let large = at(&b, 7, |t| Ok(x.value(t)?.rows_where(x.value(t)?.gt(1.5)).into()));
    b.call("layer.py", 8, 0, |t| {
        let p = scope.scope(t)?;
        assert_eq!([0, 1].map(|_| p.param("w", [1], Init::Const(0.0)).dtype()), [DType::F64; 2]);
        assert_eq!(t.params()[0].0, "layer.w");
        let x = x.value(t)?;
        t.output("cited", back.edges(t)?.update(|v| v.in_neighbors().map(|u| u.get(x)).sum()));
        t.output("mean", large.each_value(t)?.mean());
        Ok(())
    })?;
    let program = b.finish()?;
    assert_eq!((run(&program, "cited")?, run(&program, "mean")?), (vec![4.0, 4.0, 1.0], vec![3.0]));
    Ok(())
}

/// The message of a mistaken call, which must also be the builder's last word.
fn mistake(body: impl for<'t> FnOnce(Scope<'t>, Handle, Handle) -> Result<Handle>) -> String {
    let (b, cites, x) = declared();
    let error = b.call("other.py", 9, 5, |t| body(t, cites, x)).unwrap_err();
    assert_eq!((error.kind(), error.location()), (ErrorKind::Trace, None));
    assert_eq!(b.call("other.py", 10, 1, |_| Ok(())).unwrap_err().to_string(), error.to_string());
    assert_eq!(b.finish().unwrap_err().to_string(), error.to_string());
    error.to_string().lines().next().unwrap().into()
}

#[test]
fn a_mistake_names_the_foreign_line() {
    assert_eq!(
        mistake(|t, _, x| Ok(x.value(t)?.reshape([3]).into())),
        "other.py:9:5: cannot reshape a row of [1] (1 elements) to [3]"
    );
    assert_eq!(mistake(|_, _, _| Ok(concat([], 0).into())), "other.py:9:5: `concat` needs at least one value");
    assert_eq!(
        mistake(|t, cites, _| Ok(cites.value(t)?.into())),
        "other.py:9:5: expected a value, but found a set of edges"
    );
}

#[test]
fn a_handle_of_another_builder_is_refused() {
    // Both builders have a node of this number, and of this type.
    let (_other, _, theirs) = declared();
    assert_eq!(
        mistake(|t, _, x| Ok((x.value(t)? + theirs.value(t)?).into())),
        "other.py:9:5: this is a value of another program"
    );
}

#[test]
fn updates_and_loops_end_once_and_in_order() {
    let out_of_order = mistake(|t, cites, _| {
        let v = begin_update(cites.edges(t)?);
        let _open = begin_loop(v.in_neighbors());
        Ok(end_update(v, v.in_degree()).into())
    });
    assert_eq!(out_of_order, "other.py:9:5: this is not the innermost open update or loop");
    let (b, cites, _) = declared();
    at(&b, 5, |t| Ok(begin_update(cites.edges(t)?).into()));
    assert_eq!(b.finish().unwrap_err().to_string(), "layer.py:5: this update or loop was begun, but never ended");
}
