//! Records a call of any number of inputs and outputs in candle's autodiff, whose operations have at most three inputs
//! and one output.
//!
//! ```text
//! input 0 - token \             / output 0
//! input 1 - token -- cat -- hub -- output 1
//! input 2 - token /
//! ```
//!
//! The tokens and the hub are a few zeros that only give candle an order: it visits the outputs, which leave their
//! cotangents; then the hub, which makes one backward call; then the tokens, which fetch their inputs' gradients.

use crate::call::Call;
use crate::convert::{self, Elements};
use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp1, DType, Device::Cpu, Error, Layout, Result, Shape, Tensor, bail};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};

/// The outputs as tensors whose gradients flow to `inputs`, which are in the order of the call's gradients.
pub fn record(call: Call, inputs: &[&Tensor], outputs: Vec<Elements>) -> Result<Vec<Tensor>> {
    let has_gradient = |(storage, _): &Elements| storage.dtype().is_float();
    let floats = outputs.iter().filter(|output| has_gradient(output));
    let kinds: Vec<(Shape, DType)> = floats.map(|(storage, shape)| (shape.clone(), storage.dtype())).collect();
    if inputs.is_empty() || kinds.is_empty() {
        return Ok(outputs.into_iter().map(convert::constant).collect());
    }
    let (count, cotangents, gradients) = (kinds.len(), Arc::new(Shelf::default()), Arc::new(Shelf::default()));
    let zeros = |length: usize| (CpuStorage::F32(vec![0.0; length]), Shape::from(length));

    let tokens = inputs.iter().enumerate().map(|(at, input)| {
        let gradients = gradients.clone();
        node(input, zeros(1), move |input, _| {
            // Were the gradient a constant, a second derivative would silently be 0.
            node(input, gradients.take(at)?, |_, _| {
                bail!("candle cannot differentiate a Sunstar layer twice\nhelp: use `Value::grad` inside the program")
            })
        })
    });
    let tokens = Tensor::cat(&tokens.collect::<Result<Vec<_>>>()?, 0)?;

    let left = cotangents.clone();
    let hub = node(&tokens, zeros(count), move |tokens, marks| {
        // The marks tell which outputs this pass came through: a pass that failed may have left other cotangents.
        let cotangent = |(at, mark): (usize, f32)| match &kinds[at] {
            (shape, dtype) if mark == 0.0 => Tensor::zeros(shape, *dtype, &Cpu),
            _ => left.take(at),
        };
        let all = marks.to_vec1()?.into_iter().enumerate().map(cotangent).collect::<Result<Vec<_>>>()?;
        call.backward(&all)?.into_iter().enumerate().for_each(|(at, gradient)| gradients.put(at, gradient));
        tokens.zeros_like()
    })?;

    let mut positions = 0..;
    let attach = |output: Elements| {
        let Some(at) = has_gradient(&output).then(|| positions.next()).flatten() else {
            return Ok(convert::constant(output));
        };
        let cotangents = cotangents.clone();
        node(&hub, output, move |_, cotangent| {
            cotangents.put(at, cotangent.detach());
            Tensor::from_iter((0..count).map(|other| f32::from(other == at)), &Cpu)
        })
    };
    outputs.into_iter().map(attach).collect()
}

/// A tensor of these elements that depends on `argument`. `backward` takes `argument` and the result's gradient.
fn node(
    argument: &Tensor,
    result: Elements,
    backward: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    argument.apply_op1(Node { result: Mutex::new(Some(result)), backward })
}

struct Node<F> {
    result: Mutex<Option<Elements>>,
    backward: F,
}

impl<F: Fn(&Tensor, &Tensor) -> Result<Tensor>> CustomOp1 for Node<F> {
    fn name(&self) -> &'static str {
        "sunstar"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<Elements> {
        let result = self.result.lock().unwrap_or_else(PoisonError::into_inner).take();
        result.ok_or_else(|| Error::msg("candle ran a Sunstar operation twice"))
    }

    // Never `None`: candle panics at a tracked tensor that was given no gradient.
    fn bwd(&self, argument: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        (self.backward)(argument, gradient).map(Some)
    }
}

/// What one node leaves for another. A backward pass stays on its thread, so passes that run at once do not mix.
struct Shelf<T>(Mutex<HashMap<(ThreadId, usize), T>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shelf<T> {
    fn put(&self, at: usize, item: T) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert((thread::current().id(), at), item);
    }

    fn take(&self, at: usize) -> Result<T> {
        let item = self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&(thread::current().id(), at));
        item.ok_or_else(|| Error::msg("candle visited the parts of a Sunstar operation out of order"))
    }
}
