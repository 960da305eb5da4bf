//! The format of saved programs, which `docs/serving.md` describes.
//!
//! Invariant: every format that was ever released is read. Its artifacts are opaque bytes to any build but the one that
//! made them, so they may change freely; the operator graph may only grow.

use crate::artifact::Artifact;
use crate::base::files::write_atomically;
use crate::base::{DType, Error, ErrorKind, Line, Result, Shape, StoredDType};
use crate::dsl::{Guard, Output, Traced};
use crate::ir::{Declarations, Ir, Leaf, LeafId, LineId, Node, NodeId, Op, Origin, SetId, Sets, Type};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) const MAGIC: &[u8; 16] = b"sunstar program\n";
const FORMAT: u32 = 1;
/// The version, and a digest of the source.
const BUILD: &str = env!("SUNSTAR_BUILD");

/// What a file holds beside the operator graph.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Attachments {
    #[serde(skip)]
    path: PathBuf,
    pub notes: BTreeMap<String, String>,
    /// The elements of parameters and buffers.
    pub weights: BTreeMap<String, ByteBuf>,
    artifacts: Vec<StoredArtifact>,
}

#[derive(Serialize, Deserialize)]
struct StoredArtifact {
    build: String,
    call: String,
    target: String,
    bytes: ByteBuf,
}

#[derive(Serialize, Deserialize)]
struct StoredGraph {
    #[serde(with = "StoredDType")]
    real: DType,
    sets: Sets,
    leaves: Vec<Leaf>,
    tables: Vec<Vec<f64>>,
    lines: Vec<(String, u32, u32)>,
    nodes: Vec<StoredNode>,
    outputs: Vec<StoredOutput>,
    assigns: Vec<(LeafId, NodeId)>,
    checks: Vec<(String, NodeId)>,
    /// The value, its condition, and the error's text.
    guards: Vec<(NodeId, NodeId, String)>,
}

/// The operator, its operands, its type, and its origin: the line, the nearest parameter, and whether it is backward.
#[derive(Serialize, Deserialize)]
struct StoredNode(Op, Vec<NodeId>, SetId, Shape, LineId, Option<LeafId>, bool);

#[derive(Serialize, Deserialize)]
struct StoredOutput(String, NodeId, #[serde(with = "StoredDType")] DType);

pub(super) fn write(path: &Path, traced: Traced, attachments: &Attachments) -> Result<()> {
    let (format, content) = (FORMAT.to_le_bytes(), encode(&(StoredGraph::from(traced), attachments))?);
    let parts = [&MAGIC[..], &format, &Sha256::digest(&content), &content];
    write_atomically(path, |file| parts.iter().try_for_each(|part| file.write_all(part)))
}

pub(super) fn read(path: &Path) -> Result<(Traced, Attachments)> {
    let mut bytes = Vec::new();
    // The start comes first, so that a foreign file is refused unread.
    let read = std::fs::File::open(path).and_then(|mut file| {
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == MAGIC { file.read_to_end(&mut bytes) } else { Ok(0) }
    });
    read.map_err(|cause| Error::io("read", path, cause))?;
    let (traced, attachments) = parse(&bytes).map_err(|error| error.context(path.display()))?;
    Ok((traced, Attachments { path: path.into(), ..attachments }))
}

fn parse(bytes: &[u8]) -> Result<(Traced, Attachments)> {
    let refuse = |message: String, help: &str| Error::new(ErrorKind::Format, message).help(help);
    let damaged = |cause: &str| refuse(format!("it is damaged: {cause}"), "use another copy, or save it again");
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(refuse("not a saved program".into(), "`Program::save` and `sunstar export` write those"));
    };
    let (format, rest) = rest.split_first_chunk().ok_or_else(|| damaged("it is cut short"))?;
    match u32::from_le_bytes(*format) {
        FORMAT => {}
        format => {
            return Err(refuse(
                format!("the file has format {format}, and this Sunstar reads {FORMAT}"),
                "update Sunstar",
            ));
        }
    }
    let (sum, content) = rest.split_first_chunk::<32>().ok_or_else(|| damaged("it is cut short"))?;
    if Sha256::digest(content)[..] != sum[..] {
        return Err(damaged("it is cut short, or its content does not match its checksum"));
    }
    let (graph, attachments): (StoredGraph, _) = decode(content).map_err(|cause| {
        refuse(format!("it holds something that this Sunstar does not know: {cause}"), "update Sunstar")
    })?;
    let traced = Traced::from(graph);
    traced.ir.verify("loading")?;
    Ok((traced, attachments))
}

impl Attachments {
    pub fn add(&mut self, call: &str, target: String, artifact: &Artifact) -> Result<()> {
        self.artifacts.retain(|known| (known.call.as_str(), &known.target) != (call, &target));
        let (build, call, bytes) = (BUILD.into(), call.into(), encode(artifact)?.into());
        self.artifacts.push(StoredArtifact { build, call, target, bytes });
        Ok(())
    }

    /// The artifact of a call for the first of `targets` that has one, or else why there is none.
    pub fn artifact(&self, call: &str, targets: &[String]) -> Result<Artifact, String> {
        let (path, of_call) = (self.path.display(), || self.artifacts.iter().filter(|known| known.call == call));
        let list = |names: BTreeSet<&str>| Vec::from_iter(names).join(" and ");
        match targets.iter().find_map(|target| of_call().find(|known| known.target == *target)) {
            Some(found) if found.build == BUILD => {
                decode(&found.bytes).map_err(|cause| format!("the kernels in {path} cannot be read ({cause})"))
            }
            Some(StoredArtifact { build, .. }) => {
                Err(format!("the kernels in {path} are for Sunstar {build}, and must be built again for {BUILD}"))
            }
            None if of_call().next().is_none() => {
                let calls = list(self.artifacts.iter().map(|known| known.call.as_str()).collect());
                Err(format!("{path} has kernels for {calls}, but not for {call}"))
            }
            None => {
                let saved = list(of_call().map(|known| known.target.as_str()).collect());
                let best = targets.first().map_or("nothing", String::as_str);
                Err(format!(
                    "{path} has kernels for {saved}, but this device lacks their instructions: it runs up to {best}"
                ))
            }
        }
    }
}

impl From<Traced> for StoredGraph {
    fn from(Traced { ir, outputs, assigns, checks, guards }: Traced) -> Self {
        let Declarations { sets, leaves, tables, lines, real } = ir.declared;
        let node = |Node { op, args, ty, origin }| {
            StoredNode(op, args.into_vec(), ty.set, ty.shape, origin.line, origin.near, origin.backward)
        };
        Self {
            real,
            sets,
            leaves,
            tables: tables.iter().map(|table| table.to_vec()).collect(),
            lines: lines.iter().map(|line| (line.file.to_string(), line.line, line.column)).collect(),
            nodes: ir.nodes.into_iter().map(node).collect(),
            outputs: outputs.into_iter().map(|Output { name, node, dtype }| StoredOutput(name, node, dtype)).collect(),
            assigns,
            checks,
            guards: guards.iter().map(|guard| (guard.value, guard.condition, guard.error.to_string())).collect(),
        }
    }
}

impl From<StoredGraph> for Traced {
    fn from(
        StoredGraph { real, sets, leaves, tables, lines, nodes, outputs, assigns, checks, guards }: StoredGraph,
    ) -> Self {
        let lines = Arc::new(lines.iter().map(|(file, line, column)| Line::new(file, *line, *column)).collect());
        let mut ir =
            Ir::new(Declarations { sets, leaves, tables: tables.into_iter().map(Arc::from).collect(), lines, real });
        for StoredNode(op, args, set, shape, line, near, backward) in nodes {
            ir.push(Node { op, args: args.into(), ty: Type { set, shape }, origin: Origin { line, near, backward } });
        }
        let outputs = outputs.into_iter().map(|StoredOutput(name, node, dtype)| Output { name, node, dtype }).collect();
        let guard = |(value, condition, text): (_, _, String)| Guard { value, condition, error: Error::input(text) };
        Self { ir, outputs, assigns, checks, guards: guards.into_iter().map(guard).collect() }
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes)
        .map_err(|cause| Error::internal(format!("cannot encode a program: {cause}")))?;
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    ciborium::from_reader(bytes).map_err(|cause| match cause {
        ciborium::de::Error::Semantic(_, message) => message,
        other => other.to_string(),
    })
}
