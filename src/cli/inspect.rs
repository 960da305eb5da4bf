//! `sunstar inspect`.

use super::report::Outcome;
use super::source::Source;
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use sunstar::data::{Dataset, Features, Split};

#[derive(clap::Args)]
pub struct Inspect {
    /// The data to describe, as for --data
    #[arg(conflicts_with = "data")]
    path: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

impl Inspect {
    pub fn run(mut self, out: &mut dyn Write) -> Outcome {
        self.source.data = self.path.or(self.source.data);
        let data = self.source.load()?;
        let (counts, sets) = (counts(&data), data.vertex_sets());
        let mut extras = vec![
            ("edge_features", data.edge_features().map_or(0, Features::width)),
            ("edge_classes", data.edge_class_names().len()),
            ("timed_edges", data.edge_times().unwrap_or_default().iter().filter(|&&time| time != i64::MIN).count()),
        ];
        extras.retain(|&(_, count)| count > 0);
        if self.json {
            let mut object = json!({ "format": data.format(), "weighted": data.edge_weights().is_some() });
            counts.iter().for_each(|&(name, count)| object[name] = count.into());
            if sets.len() > 1 {
                object["sets"] = sets.iter().map(|set| (set.name.clone(), set.vertices.len())).collect();
            }
            extras.iter().for_each(|&(name, count)| object[name] = count.into());
            return Ok(writeln!(out, "{object}")?);
        }
        writeln!(out, "{:15}{}", "format", data.format())?;
        for (name, count) in counts.into_iter().chain(extras) {
            writeln!(out, "{:15}{count}", name.replace('_', " "))?;
        }
        for set in sets.iter().filter(|_| sets.len() > 1) {
            let features = set.features.as_ref().map_or(0, Features::width);
            writeln!(out, "{:15}{} of {:?}, with {features} features", "set", set.vertices.len(), set.name)?;
        }
        if let Some(weights) = data.edge_weights().filter(|weights| !weights.is_empty()) {
            let (least, most) = weights.iter().fold((f32::MAX, f32::MIN), |(a, b), &x| (a.min(x), b.max(x)));
            writeln!(out, "{:15}{least} to {most}", "weights")?;
        }
        Ok(())
    }
}

fn counts(data: &Dataset) -> [(&'static str, usize); 11] {
    let graph = data.graph();
    let mut in_degrees = vec![0u32; graph.destination_count()];
    graph.edges().for_each(|(_, destination)| in_degrees[destination] += 1);
    let is_bipartite = graph.source_count() < data.vertex_count();
    // A split divides whichever the data is about: graphs, triples or vertices.
    let size = |split: Split| {
        let of_others = data.graph_mask(split).or(data.edge_mask(split)).filter(|_| data.labels().is_none());
        of_others.unwrap_or(data.mask(split)).iter().filter(|&&member| member).count()
    };
    [
        ("vertices", data.vertex_count()),
        ("edges", graph.edge_count()),
        ("graphs", data.graph_count()),
        ("features", data.features().map_or(0, Features::width)),
        ("classes", data.class_count()),
        ("relations", data.relation_names().len()),
        ("max_in_degree", in_degrees.into_iter().max().unwrap_or(0) as usize),
        ("self_loops", graph.edges().filter(|(u, v)| u == v && !is_bipartite).count()),
        ("train", size(Split::Train)),
        ("valid", size(Split::Valid)),
        ("test", size(Split::Test)),
    ]
}
