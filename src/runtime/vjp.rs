//! A program as a differentiable operation of another framework: a forward call, and later its backward call.

use super::inputs::check_tensor;
use super::request::Request;
use super::wanted::Wanted;
use super::{Device, Inputs, Plan, Program, State, Tensor};
use crate::backend::{Call, Runnable};
use crate::base::{Error, Result, Shape, hash, nearest, profile};
use crate::ir::{Binary, Fold, Ir, Leaf, LeafId, MapKind, Node, NodeId, Op, Reduction, Role, SetId, Type, infer};
use crate::schedule::Phase;
use std::fmt;
use std::sync::Arc;

/// Whether a forward call is for training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// `training()` is off.
    Eval,
    /// `training()` is on. No `assign` is applied.
    Train {
        /// What dropout follows from. Give each call another.
        seed: u64,
    },
}

/// Some outputs of a program, ready to be differentiated with respect to some of its inputs and parameters.
///
/// ```
/// # use sunstar::*;
/// let program = Program::trace(|t| t.output("y", t.input("x", [2]).square()))?;
/// let device = Device::reference();
/// let inputs = Inputs::new().tensor("x", &Tensor::new(&device, [2], &[3.0f32, 4.0])?);
/// let (outputs, pullback) = program.vjp(&["y"], &["x"])?.forward(&program.init(&device, 0)?, &inputs, Mode::Eval)?;
/// let gradients = pullback.backward(&[Tensor::new(&device, [2], &[1.0f32, 10.0])?])?;
/// assert_eq!((outputs[0].to_vec()?, gradients[0].to_vec()?), (vec![9.0, 16.0], vec![6.0, 80.0]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Vjp {
    program: Program,
    /// With `training()` off, and on.
    requests: [Arc<Request>; 2],
    /// The leaves that take the cotangents, after the program's own.
    cotangents: Arc<[Leaf]>,
}

/// What one forward call keeps for its backward call.
#[derive(Clone)]
pub struct Pullback {
    request: Arc<Request>,
    runnable: Arc<dyn Runnable>,
    cotangents: Arc<[Leaf]>,
    call: Call,
    device: Device,
    /// The shape that each gradient's input was given in.
    shapes: Vec<Option<Vec<usize>>>,
}

impl Program {
    /// Prepares the gradients of `outputs` with respect to `wrt`, which names inputs or parameters.
    pub fn vjp(&self, outputs: &[&str], wrt: &[&str]) -> Result<Vjp> {
        let mut ir = (*self.0.ir).clone();
        let mut results = outputs.iter().map(|name| self.output(name).cloned()).collect::<Result<Vec<Wanted>>>()?;
        let Some(first) = results.first() else { return Err(Error::input("`vjp` needs at least one output")) };
        let origin = ir[first.node].origin;
        let push = |ir: &mut Ir, op, args: &[NodeId], given| {
            let ty =
                infer(ir, op, args, given).ok_or_else(|| Error::internal(format!("`vjp` made a misfit {op:?}")))?;
            Ok(ir.push(Node { op, args: args.into(), ty, origin }))
        };
        // The gradient of the sum of output times cotangent. The sum itself is never computed.
        let mut sum = push(&mut ir, Op::constant(0.0), &[], None)?;
        for Wanted { name, node, dtype } in results.iter().filter(|output| output.dtype.is_float()) {
            let (ty, leaf) = (ir[*node].ty, LeafId::new(ir.declared.leaves.len()));
            ir.declared.leaves.push(Leaf {
                name: format!("cotangent of {name}"),
                ty,
                dtype: *dtype,
                role: Role::Input,
            });
            let cotangent = push(&mut ir, Op::Leaf(leaf), &[], None)?;
            let mut term = push(&mut ir, Op::Binary(Binary::Mul), &[*node, cotangent], None)?;
            term = push(&mut ir, Op::Reshape, &[term], Some(Type { shape: Shape::new(&[ty.shape.size()]), ..ty }))?;
            term = push(&mut ir, Op::Reduce(Fold::Sum, 0), &[term], None)?;
            if ty.set != SetId::SHARED {
                let all = ir.declared.sets.intern_map(MapKind::All(ty.set));
                term = push(&mut ir, Op::Aggregate(Reduction::SUM, all), &[term], None)?;
            }
            sum = push(&mut ir, Op::Binary(Binary::Add), &[sum, term], None)?;
        }
        for name in wrt {
            let leaves = &self.0.common.interface.leaves;
            let node = leaves
                .get(*name)
                .and_then(|&leaf| ir.ids().find(|&node| ir[node].op == Op::Leaf(leaf)))
                .ok_or_else(|| {
                    let known = self.0.ir.declared.leaves.iter().map(|leaf| leaf.name.as_str());
                    Error::input(format!("the program has no input or parameter {name:?}")).help(nearest(name, known))
                })?;
            let dtype = ir.storage(node);
            if ir.sets().table_rows(ir[node].ty.set).is_some() {
                return Err(Error::input(format!("{name:?} is a table, of which a call has only some rows"))
                    .help("declare it with `param` for a gradient of all its rows"));
            } else if !dtype.is_float() {
                return Err(Error::input(format!("{name:?} is {dtype}, which has no gradient")));
            }
            results.push(Wanted { name: (*name).into(), node: push(&mut ir, Op::Grad, &[sum, node], None)?, dtype });
        }
        let cotangents = ir.declared.leaves[self.0.ir.declared.leaves.len()..].into();
        let ir = Arc::new(ir);
        let request = |training| {
            let call = format!("vjp {outputs:?} by {wrt:?}{}", if training { " in training" } else { "" });
            Request::new(&self.0.common, call, ir.clone(), results.clone(), outputs.len(), training)
        };
        let requests = [false, true].map(request);
        Ok(Vjp { program: self.clone(), requests, cotangents })
    }
}

impl Vjp {
    /// Computes the outputs, and keeps what their gradients will need.
    pub fn forward(&self, state: &State, inputs: &Inputs, mode: Mode) -> Result<(Vec<Tensor>, Pullback)> {
        profile::span("vjp forward", || {
            let (request, device) = (self.request(mode).clone(), state.device.clone());
            let (runnable, mut call) = self.program.begin(&request, state, inputs)?;
            if let Mode::Train { seed } = mode {
                call.key = hash::step_key(seed, 0);
            }
            let memories = runnable.run(Phase::Main, &mut call)?;
            let outputs =
                request.guards.check(request.tensors(runnable.signature(), 0, memories, &call.binding, &device)?)?;
            let shape = |wanted: &Wanted| inputs.get(&wanted.name).map(|tensor| tensor.shape().to_vec());
            let shapes = request.results[request.early..].iter().map(shape).collect();
            Ok((outputs, Pullback { request, runnable, cotangents: self.cotangents.clone(), call, device, shapes }))
        })
    }

    /// How the forward and the backward call are computed.
    pub fn plan(&self, mode: Mode) -> Result<Plan> {
        Plan::of(self.request(mode))
    }

    fn request(&self, mode: Mode) -> &Arc<Request> {
        &self.requests[usize::from(mode != Mode::Eval)]
    }
}

impl Pullback {
    /// Takes a cotangent for each floating-point output, shaped like it, and gives a gradient for each name. Outputs of
    /// whole numbers and of `bool`s take none. It can be called again.
    pub fn backward(&self, cotangents: &[Tensor]) -> Result<Vec<Tensor>> {
        let call = self.call_with(cotangents);
        let mut call = if let Ok(halo) = self.call.binding.halo() { halo.link.reported(call) } else { call }?;
        let memories = profile::span("vjp backward", || self.runnable.run(Phase::Late, &mut call))?;
        let gradients = self.request.tensors(
            self.runnable.signature(),
            self.request.early,
            memories,
            &call.binding,
            &self.device,
        )?;
        let as_given = |(gradient, shape): (Tensor, &Option<Vec<usize>>)| match shape {
            Some(shape) if shape != gradient.shape() => {
                Tensor::of(&self.device, shape.clone(), gradient.dtype(), gradient.memory().clone())
            }
            _ => gradient,
        };
        Ok(gradients.into_iter().zip(&self.shapes).map(as_given).collect())
    }

    fn call_with(&self, cotangents: &[Tensor]) -> Result<Call> {
        if cotangents.len() != self.cotangents.len() {
            return Err(Error::input(format!(
                "there are {} cotangents for {} floating-point outputs",
                cotangents.len(),
                self.cotangents.len()
            )));
        }
        let (mut call, sets) = (self.call.clone(), &self.runnable.signature().sets);
        let first = call.leaves.len() - cotangents.len();
        for ((leaf, tensor), memory) in self.cotangents.iter().zip(cotangents).zip(&mut call.leaves[first..]) {
            let rows = check_tensor(leaf, tensor, &self.device)
                .map_err(|error| error.context(format_args!("the {}", leaf.name)))?;
            match call.binding.count(sets, leaf.ty.set)? {
                wanted if wanted == rows => *memory = Some(tensor.memory().clone()),
                wanted => {
                    return Err(Error::input(format!(
                        "the {} has {rows} rows, but the output has {wanted}",
                        leaf.name
                    )));
                }
            }
        }
        Ok(call)
    }
}

impl fmt::Debug for Vjp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Vjp", self.request(Mode::Eval), f)
    }
}

impl fmt::Debug for Pullback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Pullback", &self.request, f)
    }
}

fn describe(what: &str, request: &Request, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let names: Vec<&str> = request.results.iter().map(|wanted| wanted.name.as_str()).collect();
    let (outputs, wrt) = names.split_at(request.early);
    write!(f, "{what}({outputs:?} with respect to {wrt:?})")
}
