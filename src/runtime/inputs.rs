//! The graphs and tensors of one call, and the checks that they pass before any kernel runs.

use super::{Device, Tensor};
use crate::backend::{Limits, Loan, Matmul};
use crate::base::{DType, Error, Result, nearest};
use crate::graph::{Binding, Graph, HeteroSample, check_count};
use crate::ir::{Declarations, Leaf, LeafId, Role, SetId, SetKind};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Graphs and tensors, by the names that a program declared. A call needs only those that its outputs depend on.
///
/// A name that the program never declared is an error, since it may be misspelt. So a program that only serves takes no
/// labels; the one that was trained can serve too, with them or without.
///
/// ```
/// # use sunstar::*;
/// let graph = Graph::new(2, [(0, 1)])?;
/// let fixed = Inputs::new().graph("cites", &graph).tensor("train", &Tensor::new(&Device::cpu(), [2], &[true, false])?);
/// // A clone shares the graphs and tensors, and so is how one input changes from call to call.
/// let inputs = fixed.clone().tensor("rate", &Tensor::new(&Device::cpu(), [1], &[0.01f32])?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Inputs {
    pub(super) graphs: BTreeMap<String, Graph>,
    tensors: BTreeMap<String, Tensor>,
    pub(super) loan: Loan,
    pub(super) limits: Limits,
}

impl Inputs {
    /// No inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces the graph of a set of edges.
    pub fn graph(mut self, name: &str, graph: &Graph) -> Self {
        self.graphs.insert(name.into(), graph.clone());
        self
    }

    /// Adds or replaces a sample's blocks and links, under the names that [`nn::Blocks`](crate::nn::Blocks) declares.
    pub fn sample(self, sample: &HeteroSample) -> Self {
        let inputs = sample.links().into_iter().fold(self, |inputs, links| inputs.graph("target links", links));
        sample
            .blocks()
            .fold(inputs, |inputs, (layer, name, block)| inputs.graph(&format!("block{layer}.{name}"), block))
    }

    /// Adds or replaces an input. A table's shape is its row count and then the shape that was declared; rows of one
    /// element may leave that out.
    pub fn tensor(mut self, name: &str, tensor: &Tensor) -> Self {
        self.tensors.insert(name.into(), tensor.clone());
        self
    }

    /// Runs calls with these inputs on what the loan holds. For a binding; not part of the API.
    #[doc(hidden)]
    pub fn lend(self, loan: Loan) -> Self {
        Self { loan, ..self }
    }

    /// Lets a call's own tables take up to this many bytes. It stores as much of an edge network as then fits, and
    /// computes the rest again. What it cannot do without, it takes anyway, so with 0 it stores the least. The results
    /// have the same bits under any budget.
    ///
    /// Otherwise `SUNSTAR_MEMORY` says, as in `2G`, or else the budget is half of the memory that was free at first.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.limits.budget = Some(bytes);
        self
    }

    /// Lets a GPU's tensor cores round the operands of `f32` matmuls, which is faster. A CPU keeps all their digits.
    pub fn matmul(mut self, precision: Matmul) -> Self {
        self.limits.matmul = precision;
        self
    }

    /// Cuts edge networks into waves of so many edges.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn waves_of(mut self, edges: u32) -> Self {
        self.limits.waves = Some(edges);
        self
    }

    pub(super) fn require(&self, name: &str) -> Result<&Tensor> {
        let missing = || Error::input(format!("the input {name:?} is missing"));
        self.get(name).ok_or_else(|| missing().help(format!("add `.tensor({name:?}, &tensor)`")))
    }

    pub(super) fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }
}

/// The names under which a program takes graphs and tensors.
pub(super) struct Interface {
    graphs: BTreeMap<String, SetId>,
    pub leaves: FxHashMap<String, LeafId>,
}

impl Interface {
    pub fn of(declared: &Declarations) -> Self {
        let graph = |set: SetId| match declared.sets.set(set) {
            SetKind::Edges { name, .. } => Some((name.clone(), set)),
            _ => None,
        };
        let leaves = declared.leaves.iter().enumerate().map(|(at, leaf)| (leaf.name.clone(), LeafId::new(at)));
        Self {
            graphs: (0..declared.sets.set_count()).map(SetId::new).filter_map(graph).collect(),
            leaves: leaves.collect(),
        }
    }

    /// Checks everything that was given, needed or not, against the program and against each other.
    pub fn bind(&self, declared: &Declarations, inputs: &Inputs, device: &Device) -> Result<Binding> {
        let (mut counts, mut graphs) = (Counts { declared, known: Vec::new() }, Vec::new());
        for (name, graph) in &inputs.graphs {
            let Some((&set, &SetKind::Edges { src, dst, .. })) =
                self.graphs.get(name).map(|set| (set, declared.sets.set(*set)))
            else {
                let help = if self.leaves.contains_key(name) {
                    "it is a tensor".into()
                } else {
                    nearest(name, self.graphs.keys().map(String::as_str))
                };
                return Err(Error::input(format!("the program has no graph {name:?}")).help(help));
            };
            let sources = graph.halo().map_or(graph.source_count(), |halo| halo.owned());
            counts.learn(src, sources, (name, "sources"))?;
            counts.learn(dst, graph.destination_count(), (name, "destinations"))?;
            counts.learn(set, graph.edge_count(), (name, "edges"))?;
            graphs.push((set, graph.clone()));
        }
        let mut binding = Binding { graphs, ..Binding::default() };
        for (name, tensor) in &inputs.tensors {
            let leaf = self.input(declared, name)?;
            let rows = check_tensor(leaf, tensor, device)
                .map_err(|error| error.context(format_args!("the input {name:?}")))?;
            if let (SetKind::Looped { .. }, Ok(graph)) =
                (declared.sets.set(leaf.ty.set), binding.graph(&declared.sets, leaf.ty.set))
            {
                counts.learn(leaf.ty.set, graph.edge_count(), ("the graph", "edges"))?;
            }
            counts.learn(leaf.ty.set, rows, (name, "rows"))?;
        }
        counts.check_prefixes()?;
        binding.counts = counts.known.iter().map(|&(set, count, _)| (set, count)).collect();
        Ok(binding)
    }

    fn input<'a>(&self, declared: &'a Declarations, name: &str) -> Result<&'a Leaf> {
        let is_input = |leaf: &&Leaf| !matches!(leaf.role, Role::State(..));
        let leaf = self.leaves.get(name).map(|leaf| &declared.leaves[leaf.index()]);
        leaf.filter(is_input).ok_or_else(|| {
            Error::input(format!("the program has no input {name:?}")).help(match leaf {
                Some(_) => "it is part of the state: use `State::set`".into(),
                None if self.graphs.contains_key(name) => "it is a graph".into(),
                None => nearest(name, declared.leaves.iter().filter(is_input).map(|leaf| leaf.name.as_str())),
            })
        })
    }
}

/// Checks a tensor against a declaration, and returns its row count.
pub(super) fn check_tensor(leaf: &Leaf, tensor: &Tensor, device: &Device) -> Result<usize> {
    if !tensor.device().shares_memory_with(device) {
        return Err(Error::input(format!("it is on {}, but the state is on {device}", tensor.device()))
            .help("move it with `Tensor::to`"));
    }
    if tensor.dtype() != leaf.dtype {
        let message = format!("it is {}, but the program declares {}", tensor.dtype(), leaf.dtype);
        return Err(Error::input(message).help(match (tensor.dtype(), leaf.dtype) {
            (_, DType::Bool) => {
                "a mask has a `bool` for each row, and is not a list of rows; `Tensor::cast` converts 0 and 1"
            }
            (_, DType::I64) => "make it from integers, or convert it with `Tensor::cast`",
            (DType::F64, DType::F32) => "write `1.0f32`, since `1.0` is an f64; or use `Tensor::cast`, or `with_dtype`",
            _ => "convert it with `Tensor::cast`, or declare it under `with_dtype`",
        }));
    }
    let (shape, is_shared) = (leaf.ty.shape, leaf.ty.set == SetId::SHARED);
    let fits = |row: &[usize]| {
        row.iter().copied().eq((0..shape.rank()).map(|axis| shape.dim(axis)))
            || shape.size() == 1 && matches!(row, [] | [1])
    };
    let rows = match tensor.shape() {
        row if is_shared && fits(row) => 1,
        [rows, row @ ..] if !is_shared && fits(row) => *rows,
        found => {
            let axes =
                (!is_shared).then(|| "rows".into()).into_iter().chain(shape.dims().into_iter().map(|n| n.to_string()));
            let wanted = axes.collect::<Vec<String>>().join(", ");
            return Err(Error::input(format!("its shape is {found:?}, but the program declares [{wanted}]")));
        }
    };
    check_count(rows, "rows")?;
    match leaf.role {
        Role::Ids(bound) => tensor.check_ids(bound).map(|()| rows),
        _ => Ok(rows),
    }
}

/// The size of each set, with the name and the part of the input that first told it.
struct Counts<'a> {
    declared: &'a Declarations,
    known: Vec<(SetId, usize, (&'a str, &'static str))>,
}

impl<'a> Counts<'a> {
    fn learn(&mut self, set: SetId, count: usize, (name, part): (&'a str, &'static str)) -> Result<()> {
        match self.known.iter().find(|known| known.0 == set) {
            Some(&(_, known, (first, first_part))) if known != count => {
                let set = self.declared.sets.name(set);
                Err(Error::input(format!("{name:?} has {count} {part}, but {first:?} has {known} {first_part}"))
                    .help(format!("both must have one for each of {set}")))
            }
            Some(_) => Ok(()),
            None => {
                self.known.push((set, count, (name, part)));
                Ok(())
            }
        }
    }

    fn check_prefixes(&self) -> Result<()> {
        let sets = &self.declared.sets;
        for (&(part, rows, _), &(whole, all, _)) in
            self.known.iter().flat_map(|part| self.known.iter().map(move |whole| (part, whole)))
        {
            if rows > all && sets.is_within(part, whole) {
                let (part, whole) = (sets.name(part), sets.name(whole));
                return Err(Error::input(format!(
                    "there are {rows} of {part}, but they are a prefix of the {all} of {whole}"
                )));
            }
        }
        Ok(())
    }
}
