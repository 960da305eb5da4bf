//! The flags that say which data to read, and how.

use super::report::tell;
use clap::builder::BoolishValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use sunstar::data::{Column, Dataset, Reader};

const AMBIGUITIES: &str = "Text files (columns go by name, or by number from 1)";

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Data")]
pub struct Source {
    /// A graph file, folder or archive, a .yaml that describes several tables, or cora, citeseer or pubmed [default: a built-in graph]
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// Add reverse edges and merge duplicates
    #[arg(long)]
    pub undirected: bool,
    /// Drop self-loops
    #[arg(long)]
    pub no_self_loops: bool,
    /// A table of vertices with features, labels or a split, joined by id
    #[arg(long, value_name = "FILE")]
    vertices: Option<PathBuf>,
    /// Features as an .npy table, or as JSON that maps ids to lists of features
    #[arg(long, value_name = "FILE")]
    features: Option<PathBuf>,
    /// Leave .npy features on disk, mapped into memory; the file must not change meanwhile
    #[arg(long)]
    memory_map: bool,
    /// The seed of the split that data without one gets
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub split_seed: u64,
    /// Which of several stored splits to use, from 0
    #[arg(long, value_name = "N")]
    split_index: Option<usize>,
    /// Labels that mean "no label", beside NA, -1 and the like; with '' even those are classes
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', allow_negative_numbers = true)]
    unlabelled: Vec<String>,

    /// Whether the edge list's first row is a header
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(help_heading = AMBIGUITIES)]
    header: Option<bool>,
    /// Whether the vertex table's first row is a header
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(help_heading = AMBIGUITIES)]
    vertex_header: Option<bool>,
    /// What separates the edge list's fields: a character, tab or space
    #[arg(long, value_name = "CHAR", value_parser = separator, help_heading = AMBIGUITIES)]
    separator: Option<char>,
    /// What separates the vertex table's fields
    #[arg(long, value_name = "CHAR", value_parser = separator, requires = "vertices", help_heading = AMBIGUITIES)]
    vertex_separator: Option<char>,
    /// Read 1,234 as a little more than 1, and 1.234 as more than a thousand
    #[arg(long, help_heading = AMBIGUITIES)]
    decimal_comma: bool,
    /// Read 1.234 as a little more than 1, and 1,234 as more than a thousand
    #[arg(long, conflicts_with = "decimal_comma", help_heading = AMBIGUITIES)]
    decimal_point: bool,
    /// The encoding of text without a byte-order mark, such as windows-1250
    #[arg(long, value_name = "NAME", help_heading = AMBIGUITIES)]
    encoding: Option<String>,
    /// Whether sources and targets are two kinds of vertex, each with its own ids
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(help_heading = AMBIGUITIES)]
    bipartite: Option<bool>,
    /// Whether JSON features list values, not the features that are 1
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(help_heading = AMBIGUITIES)]
    json_values: Option<bool>,
    /// Take ids exactly as they are written
    #[arg(long, help_heading = AMBIGUITIES)]
    text_ids: bool,
    /// Each line is a vertex, and then those that it leads to
    #[arg(long, help_heading = AMBIGUITIES)]
    adjacency: bool,
    /// Whether 01/02/2024 is in February
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(help_heading = AMBIGUITIES)]
    day_first: Option<bool>,
    /// Where edges start
    #[arg(long, value_name = "COLUMN", help_heading = AMBIGUITIES)]
    source_column: Option<String>,
    /// Where edges lead
    #[arg(long, value_name = "COLUMN", help_heading = AMBIGUITIES)]
    target_column: Option<String>,
    /// The edges' weights, or none
    #[arg(long, value_name = "COLUMN", help_heading = AMBIGUITIES)]
    weight_column: Option<String>,
    /// The edges' relations, or none
    #[arg(long, value_name = "COLUMN", help_heading = AMBIGUITIES)]
    relation_column: Option<String>,
    /// The edges' times, as numbers or dates
    #[arg(long, value_name = "COLUMN", help_heading = AMBIGUITIES)]
    time_column: Option<String>,
    /// The edges' classes
    #[arg(long, value_name = "COLUMN", help_heading = AMBIGUITIES)]
    edge_label_column: Option<String>,
    /// The edges' features
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', help_heading = AMBIGUITIES)]
    edge_feature_columns: Vec<String>,
    /// The edges' split
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', help_heading = AMBIGUITIES)]
    edge_split_columns: Vec<String>,
    /// The vertex table's ids
    #[arg(long, value_name = "COLUMN", requires = "vertices", help_heading = AMBIGUITIES)]
    id_column: Option<String>,
    /// The vertex table's labels, or none
    #[arg(long, value_name = "COLUMN", requires = "vertices", help_heading = AMBIGUITIES)]
    label_column: Option<String>,
    /// The vertex table's features, or none
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "vertices", help_heading = AMBIGUITIES)]
    feature_columns: Vec<String>,
    /// The vertex table's columns with several features in a cell
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "vertices", help_heading = AMBIGUITIES)]
    vector_columns: Vec<String>,
    /// The vertex table's split, or none
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "vertices", help_heading = AMBIGUITIES)]
    split_columns: Vec<String>,
}

impl Source {
    /// Reads the data, with a progress bar on a terminal, and tells the user what was skipped or assumed.
    pub fn load(&self) -> sunstar::Result<Dataset> {
        Ok(self.load_with_files()?.0)
    }

    /// The same, with the files that were read, of which a folder or a description has more than were named.
    pub fn load_with_files(&self) -> sunstar::Result<(Dataset, BTreeSet<PathBuf>)> {
        let (sender, files) = std::sync::mpsc::channel();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let shown = bar.clone();
        let reader = self.reader().progress(move |file, done, size| {
            _ = sender.send(file.to_owned());
            shown.set_length(size);
            shown.set_position(done);
            shown.set_message(file.file_name().unwrap_or_default().to_string_lossy().into_owned());
        });
        let data = match &self.data {
            None => reader.builtin(),
            Some(path) if is_known_name(path) => reader.download(&path.to_string_lossy()),
            Some(path) => reader.open(path),
        };
        bar.finish_and_clear();
        data.iter().flat_map(Dataset::notes).for_each(|note| tell(format_args!("note: {note}")));
        Ok((data?, files.try_iter().collect()))
    }

    /// The paths that were named.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.data, &self.vertices, &self.features].into_iter().flatten()
    }

    /// Whether any flag says how to read the data.
    pub fn has_options(&self) -> bool {
        *self != Self { data: self.data.clone(), ..Self::default() }
    }

    fn reader(&self) -> Reader {
        let reader = Reader::new()
            .undirected(self.undirected)
            .no_self_loops(self.no_self_loops)
            .split_seed(self.split_seed)
            .decimal_comma(self.decimal_comma)
            .decimal_point(self.decimal_point)
            .adjacency(self.adjacency)
            .text_ids(self.text_ids);
        // SAFETY: no output may name an input, and the flag's help asks the user to leave the file alone.
        #[expect(unsafe_code, reason = "passes the library's duty on to the user")]
        let mut reader = unsafe { reader.memory_map(self.memory_map) };
        reader = self.vertices.iter().fold(reader, Reader::vertices);
        reader = self.features.iter().fold(reader, Reader::features);
        reader = self.split_index.into_iter().fold(reader, Reader::split_index);
        reader = self.header.into_iter().fold(reader, Reader::header);
        reader = self.vertex_header.into_iter().fold(reader, Reader::vertex_header);
        reader = self.separator.into_iter().fold(reader, Reader::separator);
        reader = self.vertex_separator.into_iter().fold(reader, Reader::vertex_separator);
        reader = self.encoding.iter().fold(reader, Reader::encoding);
        reader = self.bipartite.into_iter().fold(reader, Reader::bipartite);
        reader = self.day_first.into_iter().fold(reader, Reader::day_first);
        reader = self.json_values.into_iter().fold(reader, Reader::json_values);
        reader = self.unlabelled.iter().fold(reader, Reader::unlabelled);
        let columns = [
            (Column::Source, self.source_column.as_slice()),
            (Column::Target, self.target_column.as_slice()),
            (Column::Weight, self.weight_column.as_slice()),
            (Column::Relation, self.relation_column.as_slice()),
            (Column::Time, self.time_column.as_slice()),
            (Column::EdgeLabel, self.edge_label_column.as_slice()),
            (Column::EdgeFeature, self.edge_feature_columns.as_slice()),
            (Column::EdgeSplit, self.edge_split_columns.as_slice()),
            (Column::Id, self.id_column.as_slice()),
            (Column::Label, self.label_column.as_slice()),
            (Column::Feature, self.feature_columns.as_slice()),
            (Column::Vector, self.vector_columns.as_slice()),
            (Column::Split, self.split_columns.as_slice()),
        ];
        for (role, names) in columns {
            reader = names.iter().fold(reader, |reader, name| reader.column(role, name));
        }
        reader
    }
}

/// A file or folder of the same name comes first.
fn is_known_name(path: &Path) -> bool {
    ["cora", "citeseer", "pubmed"].iter().any(|name| path.as_os_str().eq_ignore_ascii_case(name)) && !path.exists()
}

fn separator(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        "space" => Ok(' '),
        _ => text.parse().ok().filter(char::is_ascii).ok_or("give one ASCII character, tab or space"),
    }
}
