//! `sunstar partition`.

use super::report::Outcome;
use super::signals;
use super::source::Source;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;
use sunstar::Graph;
use sunstar::data::Partition;

#[derive(clap::Args)]
pub struct Split {
    /// How many parts to make: one for each rank that will train
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..))]
    parts: u16,
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Take each vertex's part from this file, a number a line as gpmetis writes it, instead of running METIS
    #[arg(long, value_name = "FILE")]
    owners: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

impl Split {
    pub fn run(self, out: &mut dyn Write) -> Outcome {
        let (data, parts) = (self.source.load()?, usize::from(self.parts));
        let began = Instant::now();
        let partition = match &self.owners {
            Some(path) => read_owners(path, parts).map_err(|cause| format!("{}: {cause}", path.display()))?,
            None => Partition::new(data.graph(), parts)?,
        };
        let (seconds, peak) = (began.elapsed().as_secs_f64(), peak_bytes());
        signals::defer();
        partition.write(&data, &self.out)?;

        let ([vertices, edges, halo], cut) = sizes(data.graph(), &partition);
        if self.json {
            let object = json!({
                "vertices": vertices, "edges": edges, "halo": halo, "cut_edges": cut,
                "partition_ms": seconds * 1e3, "peak_bytes": peak,
            });
            return Ok(writeln!(out, "{object}")?);
        }
        writeln!(out, "{:>5} {:>12} {:>12} {:>12}", "part", "vertices", "edges", "halo")?;
        for part in 0..parts {
            writeln!(out, "{part:>5} {:>12} {:>12} {:>12}", vertices[part], edges[part], halo[part])?;
        }
        let all = data.graph().edge_count();
        writeln!(out, "{cut} of {all} edges are cut ({:.1}%)", 100.0 * cut as f64 / all.max(1) as f64)?;
        let memory =
            peak.map_or(String::new(), |peak| format!(", with at most {} MiB in use, data included", peak >> 20));
        Ok(writeln!(out, "partitioned in {seconds:.2} s{memory}")?)
    }
}

fn read_owners(path: &Path, parts: usize) -> Outcome<Partition> {
    let mut owners = Vec::new();
    for (number, line) in (1u64..).zip(BufReader::new(std::fs::File::open(path)?).lines()) {
        owners.push(line?.trim().parse().map_err(|_| format!("line {number} is not the number of a part"))?);
    }
    Ok(Partition::from_owners(owners, parts)?)
}

/// Each part's vertices, edges and halo; and how many edges lead from one part to another.
fn sizes(graph: &Graph, partition: &Partition) -> ([Vec<usize>; 3], usize) {
    let [mut vertices, mut edges, mut halo] = [(); 3].map(|()| vec![0; partition.part_count()]);
    let (owner, mut borrowed) = (|vertex| partition.owner(vertex).unwrap_or(0), Vec::new());
    (0..graph.source_count()).for_each(|vertex| vertices[owner(vertex)] += 1);
    for (u, v) in graph.edges() {
        edges[owner(v)] += 1;
        borrowed.extend((owner(u) != owner(v)).then_some((owner(v) as u32, u as u32)));
    }
    let cut = borrowed.len();
    borrowed.sort_unstable();
    borrowed.dedup();
    borrowed.into_iter().for_each(|(part, _)| halo[part as usize] += 1);
    ([vertices, edges, halo], cut)
}

/// The most memory that this process has had, where the system says.
pub fn peak_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
