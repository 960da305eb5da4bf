//! Turns columns as users have them, such as amounts, years and kinds of atom, into what a layer can learn from.

use super::report::{Outcome, tell};
use serde::{Deserialize, Serialize};
use sunstar::data::Features;
use sunstar::{Device, Result, Tensor};

/// The most values of a column that is taken as categories.
pub const CATEGORIES: usize = 128;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coding {
    /// A feature for each of the values from 0 to below this. Any other value has none of them.
    Categories(usize),
    /// The value less this mean, over this deviation.
    Scaled([f32; 2]),
}

/// What training made of each column. Weights hold it, since they need the same of any later data.
#[derive(Clone, Serialize, Deserialize)]
pub struct Encoder {
    columns: Vec<Coding>,
    names: Vec<String>,
}

/// The mean and the deviation of some numbers, or 0 and 1 for what they lack.
pub fn moments(values: impl Iterator<Item = f32> + Clone) -> [f32; 2] {
    let (values, count) = (values.clone().map(f64::from), values.count().max(1) as f64);
    let mean = values.clone().sum::<f64>() / count;
    let deviation = (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt() as f32;
    [mean as f32, if deviation.is_normal() { deviation } else { 1.0 }]
}

impl Encoder {
    /// From some `rows` of the features. Columns within 1 of 0 stay as they are.
    pub fn new(features: &Features, rows: impl Iterator<Item = usize> + Clone, may_be_categories: bool) -> Self {
        let is_small = |value: &f32| value.fract() == 0.0 && (0.0..CATEGORIES as f32).contains(value);
        let are_categories = may_be_categories && features.as_slice().iter().all(is_small);
        let coding = |column: usize| {
            let values = rows.clone().map(|row| features.as_slice()[row * features.width() + column]);
            match values.clone().fold(0.0, |most: f32, value| most.max(value.abs())) {
                ..=1.0 => Coding::Scaled([0.0, 1.0]),
                most if are_categories => Coding::Categories(most as usize + 1),
                _ => Coding::Scaled(moments(values)),
            }
        };
        Self { columns: (0..features.width()).map(coding).collect(), names: features.columns().to_vec() }
    }

    pub fn has_categories(&self) -> bool {
        self.columns.iter().any(|coding| matches!(coding, Coding::Categories(_)))
    }

    pub fn width(&self) -> usize {
        self.columns.iter().map(|coding| if let Coding::Categories(count) = coding { *count } else { 1 }).sum()
    }

    /// Refuses features of `things` that are not those of training.
    pub fn check(&self, features: Option<&Features>, things: &str) -> Outcome {
        let (then, now) = (self.columns.len(), features.map_or(0, Features::width));
        let Some(features) = features.filter(|_| then == now) else {
            return Err(format!("it was trained on {then} features of {things}, but this data has {now}").into());
        };
        if !self.names.is_empty() && !features.columns().is_empty() && self.names != features.columns() {
            let (then, now) = (&self.names, features.columns());
            return Err(format!("it was trained on the columns {then:?} of {things}, but this data has {now:?}").into());
        }
        let is_new = |(&value, coding): (&f32, &Coding)| matches!(*coding, Coding::Categories(count) if category(value, count).is_none());
        if self.has_categories() && features.as_slice().iter().zip(self.columns.iter().cycle()).any(is_new) {
            tell(format_args!("note: some features of {things} are categories that training lacked, and are left out"));
        }
        Ok(())
    }

    /// Some rows of features that have been [checked](Self::check).
    pub fn tensor(
        &self,
        features: &Features,
        rows: impl ExactSizeIterator<Item = usize>,
        device: &Device,
    ) -> Result<Tensor> {
        let (count, width, given) = (rows.len(), self.width(), self.columns.len());
        let mut all = vec![0.0; count * width];
        for (row, encoded) in rows.zip(all.chunks_mut(width.max(1))) {
            let mut at = 0;
            for (&value, coding) in features.as_slice()[row * given..].iter().zip(&self.columns) {
                match *coding {
                    Coding::Scaled([mean, deviation]) => (encoded[at], at) = ((value - mean) / deviation, at + 1),
                    Coding::Categories(count) => {
                        category(value, count).into_iter().for_each(|category| encoded[at + category] = 1.0);
                        at += count;
                    }
                }
            }
        }
        Tensor::new(device, [count, width], &all)
    }
}

fn category(value: f32, count: usize) -> Option<usize> {
    Some(value as usize).filter(|&whole| whole as f32 == value && whole < count)
}
