//! A trained model of links, on data: the best links of some vertices, or the class of each link.

use super::data::Links;
use super::network::Network;
use super::schema::Schema;
use crate::cli::architecture::Architecture;
use crate::cli::figures::{class_cells, class_columns};
use crate::cli::metadata::FANOUT;
use crate::cli::outputs::has_extension;
use crate::cli::report::{Outcome, wrong_flags};
use crate::cli::served::{Served, Written};
use rustc_hash::FxHashMap;
use serde_json::json;
use std::collections::hash_map::Entry;
use std::path::Path;
use sunstar::data::{Dataset, write_csv};

#[derive(clap::Args)]
#[command(next_help_heading = "Links")]
pub struct Questions {
    /// The ids of the vertices whose best links are wanted [default: all]
    #[arg(long = "for", id = "for", value_name = "A,B,...", value_delimiter = ',', allow_hyphen_values = true)]
    sources: Vec<String>,
    /// Of one relation alone [default: all that the model predicts]
    #[arg(long, value_name = "NAME")]
    relation: Option<String>,
    /// How many links for each
    #[arg(long, value_name = "K", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
}

impl Questions {
    /// The flags, which only a model of links without classes uses.
    pub const FLAGS: [&str; 3] = ["for", "relation", "top"];

    pub fn answer(&self, served: &Served, shape: &Architecture, data: &Dataset, out: &Path) -> Outcome<Written> {
        if !has_extension(out, "csv") {
            wrong_flags("links are written under their ids, so --out must be a .csv");
        }
        let graph = data.hetero_graph()?;
        let links = Links::new(data, &graph, served.file.schema(|schema: &Schema| schema.check(data, &graph))?)?;
        // Each is as it was in training: -1 is no number of edges, and keeps all.
        let fanouts = served.file.notes.get(FANOUT).map_or("", String::as_str).split(',');
        let fanouts: Vec<usize> = fanouts.map(|edges| edges.parse().unwrap_or(usize::MAX)).collect();
        let network = Network::new(links, shape, &fanouts, served.state.device(), false)?;
        if network.links.schema.classes.is_empty() {
            self.write_best(served, &network, out)
        } else {
            write_classes(served, &network, out)
        }
    }

    fn write_best(&self, served: &Served, network: &Network, out: &Path) -> Outcome<Written> {
        let (links, mut asked) = (&network.links, Vec::new());
        let relations = &links.schema.relations;
        let is_wanted = |&at: &usize| {
            relations[at].is_predicted && self.relation.as_ref().is_none_or(|name| *name == relations[at].name)
        };
        let mut by_set = FxHashMap::default();
        for at in (0..relations.len()).filter(is_wanted) {
            if let Entry::Vacant(entry) = by_set.entry(relations[at].ends[0]) {
                entry.insert(self.sources(links, at)?);
            }
            asked.push(at);
        }
        if asked.is_empty() {
            let name = self.relation.as_deref().unwrap_or_default();
            return Err(format!("{} predicts no relation named {name:?}", served.file.path.display()).into());
        }
        let embeddings = network.embeddings(&served.state, None, &|inputs, name| served.run(inputs, name))?;
        let sources = |at: usize| &by_set[&relations[at].ends[0]];
        let best = |&at: &usize| (at, embeddings.best(links, at, sources(at), self.top as usize, |_| true));
        let best: Vec<_> = asked.iter().map(best).collect();
        for numbers in embeddings.rows.iter().chain(&embeddings.relations).filter_map(|rows| rows.as_slice()) {
            served.check(numbers, |_| "an embedding has".into())?;
        }
        let lists = || {
            best.iter()
                .flat_map(|(at, all)| sources(*at).iter().zip(all).map(move |(&source, list)| (*at, source, list)))
        };
        let rows = lists().flat_map(|(at, source, list)| {
            list.iter().zip(1..).map(move |(&(target, score), rank)| {
                let [source, target] = ids(links, at, [source, target]);
                [source, relations[at].name.clone(), rank.to_string(), target, score.to_string()]
            })
        });
        write_csv(out, &["source", "relation", "rank", "target", "score"], rows)?;
        let count: usize = lists().map(|(.., list)| list.len()).sum();
        Ok(Written { what: format!("the {count} best links"), counts: json!({ "links": count }) })
    }

    /// The vertices that were asked for, among a relation's sources.
    fn sources(&self, links: &Links, relation: usize) -> Outcome<Vec<usize>> {
        let set = &links.sets[links.schema.relations[relation].ends[0]];
        if self.sources.is_empty() {
            return Ok((0..set.vertices.len()).collect());
        }
        let places: FxHashMap<String, usize> =
            set.vertices.clone().filter_map(|vertex| links.data.id(vertex)).zip(0..).collect();
        let unknown = |id| format!("--for has the id {id:?}, and the data has no {:?} with it", set.name).into();
        self.sources.iter().map(|id| places.get(id).copied().ok_or_else(|| unknown(id))).collect()
    }
}

fn ids(links: &Links, relation: usize, ends: [usize; 2]) -> [String; 2] {
    let first = |end: usize| links.sets[links.schema.relations[relation].ends[end]].vertices.start;
    [0, 1].map(|end| links.data.id(first(end) + ends[end]).unwrap_or_default())
}

/// A row for each link of the table, in its order.
fn write_classes(served: &Served, network: &Network, out: &Path) -> Outcome<Written> {
    let (links, at) = (&network.links, network.links.schema.target());
    let (all, classes) = (&links.all[at], &links.schema.classes);
    let logits = network.scores(all, 0, None, &|inputs, name| served.run(inputs, name))?.concat();
    served.check(&logits, |place| format!("link {} gets the logit", place / classes.len() + 1))?;
    let header = [vec!["source".into(), "target".into()], class_columns("prediction", classes)].concat();
    let rows = all.iter().zip(logits.chunks(classes.len()));
    write_csv(
        out,
        &header,
        rows.map(|(link, row)| ids(links, at, link.ends()).into_iter().chain(class_cells(row, classes))),
    )?;
    let what = format!("{} logits for each of {} links", classes.len(), all.len());
    Ok(Written { what, counts: json!({ "links": all.len(), "classes": classes.len() }) })
}
