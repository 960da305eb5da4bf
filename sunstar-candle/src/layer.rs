//! A program with its weights in candle.

use crate::call::{Argument, Call};
use crate::{convert, tape};
use candle_core::{Error, Result, Tensor, Var, bail};
use candle_nn::{Init, VarBuilder};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use sunstar::{Device, Inputs, Mode, Program, State, Vjp};

/// Some outputs of a Sunstar [`Program`] as one differentiable candle operation, whose weights candle owns.
///
/// A clone shares the weights and the kernels, and any number of threads may call one layer at once.
#[derive(Clone)]
pub struct Layer {
    program: Program,
    outputs: Vec<String>,
    /// Each call puts `weights` into a copy of this.
    state: State,
    weights: Vec<(String, Tensor)>,
    /// By the names of the tensors that need a gradient.
    compiled: Arc<Mutex<HashMap<Vec<String>, Vjp>>>,
}

impl Layer {
    /// A layer that computes `outputs`, and takes the program's parameters and buffers from `weights` by their names.
    ///
    /// Those that a `VarMap` lacks are added to it, and start as the program declares. Their values follow from `seed`
    /// and the builder's prefix, so two layers of one program start apart. Their types are the program's.
    pub fn new(program: &Program, outputs: &[&str], weights: VarBuilder, seed: u64) -> Result<Self> {
        // A misspelt output is refused here, and not in the first call.
        program.vjp(outputs, &[]).map_err(Error::wrap)?;
        let seed = weights.prefix().bytes().fold(seed, |seed, byte| (seed ^ u64::from(byte)).wrapping_mul(FNV_PRIME));
        let state = program.init(&Device::cpu(), seed).map_err(Error::wrap)?;
        let params = state.params().map(|(name, first)| Ok((name.into(), fetch(&weights, name, first)?)));
        let buffers = state.buffers().map(|(name, first)| Ok((name.into(), fetch(&weights, name, first)?.detach())));
        let weights = params.chain(buffers).collect::<Result<_>>()?;
        let outputs = outputs.iter().map(|&name| name.into()).collect();
        Ok(Self { program: program.clone(), outputs, state, weights, compiled: Arc::default() })
    }

    /// The same layer with its kernels on a pool of this many threads. By default there is one for each core.
    pub fn with_threads(self, threads: usize) -> Result<Self> {
        Ok(Self { state: self.program.init(&Device::cpu_with_threads(threads), 0).map_err(Error::wrap)?, ..self })
    }

    /// Computes the outputs, in the order in which they were named.
    ///
    /// `graphs` holds the graphs, and any inputs that are Sunstar's tensors already. `tensors` are the other inputs.
    /// Gradients are computed for just those inputs and parameters that candle tracks, and the first call with each
    /// such choice and kind of `mode` compiles its kernels.
    pub fn forward(&self, graphs: &Inputs, tensors: &[(&str, &Tensor)], mode: Mode) -> Result<Vec<Tensor>> {
        let inputs = tensors.iter().map(|&(name, tensor)| Argument { name, tensor, is_state: false });
        let weights = self.weights.iter().map(|(name, tensor)| Argument { name, tensor, is_state: true });
        let mut arguments: Vec<Argument> = inputs.chain(weights).collect();
        arguments.sort_by_key(|argument| argument.name);
        if let Some([first, second]) = arguments.windows(2).find(|pair| pair[0].name == pair[1].name) {
            match second.is_state {
                true => bail!("{:?} is not an input, but a weight from the layer's `VarBuilder`", first.name),
                false => bail!("the input {:?} is given twice", first.name),
            }
        }
        arguments.iter().try_for_each(|argument| convert::check(argument.name, argument.tensor))?;
        let tracked = arguments.iter().filter(|each| each.tensor.track_op() && each.tensor.dtype().is_float());
        let (names, tracked): (Vec<&str>, Vec<&Tensor>) = tracked.map(|each| (each.name, each.tensor)).unzip();
        let (outputs, call) = Call::forward(&self.vjp(&names)?, &self.state, graphs, &arguments, mode)?;
        tape::record(call, &tracked, outputs)
    }

    fn vjp(&self, wrt: &[&str]) -> Result<Vjp> {
        let key: Vec<String> = wrt.iter().map(|&name| name.into()).collect();
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(vjp) = compiled.get(&key) {
            return Ok(vjp.clone());
        }
        let outputs: Vec<&str> = self.outputs.iter().map(String::as_str).collect();
        let vjp = self.program.vjp(&outputs, wrt).map_err(Error::wrap)?;
        Ok(compiled.entry(key).or_insert(vjp).clone())
    }
}

const FNV_PRIME: u64 = 0x100_0000_01b3;

/// The builder's tensor of this name. If the builder has to make a variable for it, that starts as `first`.
fn fetch(weights: &VarBuilder, name: &str, first: &sunstar::Tensor) -> Result<Tensor> {
    let (first, is_new) = (convert::constant(convert::elements(first)?), !weights.contains_tensor(name));
    let tensor = weights.get_with_hints_dtype(first.shape(), name, Init::Const(0.0), first.dtype())?;
    convert::check(name, &tensor)?;
    if is_new && tensor.is_variable() {
        // Of a tensor that is a variable already, this makes no copy.
        Var::from_tensor(&tensor)?.set(&first)?;
    }
    Ok(tensor)
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weights: Vec<&str> = self.weights.iter().map(|(name, _)| name.as_str()).collect();
        write!(f, "Layer(outputs {:?}, weights {weights:?})", self.outputs)
    }
}
