//! The measures of how well a model does.

use std::fmt;

#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub value: f64,
}

/// The first is the one that the best weights are chosen by.
pub type Figures = Vec<Figure>;

impl Figure {
    pub fn new(name: impl Into<String>, value: f64) -> Self {
        Self { name: name.into(), value }
    }

    /// The figure that is the mean of some values, if there are any.
    pub fn mean(name: impl Into<String>, values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
        (count > 0.0).then(|| Self::new(name, sum / count))
    }

    /// From 0 up, and greater for a better model.
    pub fn merit(&self) -> f64 {
        if self.name == "mae" { self.value.max(1e-30).recip() } else { self.value }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "accuracy" => write!(f, "accuracy {:.1}%", self.value * 100.0),
            "roc_auc" => write!(f, "ROC-AUC {:.4}", self.value),
            name @ ("mae" | "mrr") => write!(f, "{} {:.4}", name.to_uppercase(), self.value),
            name => write!(f, "{} {:.4}", name.replace("_at_", "@").replace("ndcg", "NDCG"), self.value),
        }
    }
}

/// The place of the first maximum.
pub fn argmax(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best })
}

/// The chance that a positive has a higher score than a negative, with half for a tie. It needs one of each.
pub fn roc_auc(scored: impl IntoIterator<Item = (f32, bool)>) -> Option<f64> {
    let mut scored: Vec<(f32, bool)> = scored.into_iter().collect();
    scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut positives, mut negatives, mut wins) = (0.0, 0.0, 0.0);
    for tied in scored.chunk_by(|a, b| a.0 == b.0) {
        let own = tied.iter().filter(|one| one.1).count() as f64;
        let others = tied.len() as f64 - own;
        wins += own * (negatives + others / 2.0);
        (positives, negatives) = (positives + own, negatives + others);
    }
    (positives * negatives > 0.0).then(|| wins / (positives * negatives))
}

/// ROC-AUC if there are two classes, and accuracy, from a row of logits for each label.
pub fn of_classes(logits: &[f32], labels: &[usize]) -> Figures {
    let rows = || logits.chunks((logits.len() / labels.len().max(1)).max(1)).zip(labels);
    let area = roc_auc(rows().filter(|(row, _)| row.len() == 2).map(|(row, &label)| (row[1] - row[0], label == 1)));
    let accuracy = Figure::mean("accuracy", rows().map(|(row, &label)| f64::from(argmax(row) == label)));
    area.map(|area| Figure::new("roc_auc", area)).into_iter().chain(accuracy).collect()
}

/// The names of a classifier's columns in CSV.
pub fn class_columns(heading: &str, classes: &[String]) -> Vec<String> {
    [heading.into()].into_iter().chain(classes.iter().map(|name| format!("logit_{name}"))).collect()
}

/// A row under those.
pub fn class_cells(logits: &[f32], classes: &[String]) -> Vec<String> {
    [classes[argmax(logits)].clone()].into_iter().chain(logits.iter().map(f32::to_string)).collect()
}

#[cfg(test)]
mod tests {
    /// scikit-learn's `roc_auc_score` gives these.
    #[test]
    fn the_area_counts_ties_by_half() {
        assert_eq!(super::roc_auc([(0.1, false), (0.4, false), (0.35, true), (0.8, true)]), Some(0.75));
        assert_eq!(super::roc_auc([(0.0, false), (-0.0, true), (1.0, true)]), Some(0.75));
        assert_eq!(super::roc_auc([(0.5, true)]), None);
    }
}
