//! Which rows are for training, validation and testing.

use crate::base::hash::Stream;

/// One of the three parts into which labelled data is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Split {
    /// What a model learns from.
    Train,
    /// What guides the choice of a model.
    Valid,
    /// What is held out until the end.
    Test,
}

impl Split {
    pub(super) const ALL: [Self; 3] = [Self::Train, Self::Valid, Self::Test];
}

/// A flag a row for each of training, validation and test.
pub type Masks = [Vec<bool>; 3];

/// The stored masks without their unlabelled rows, or else a seeded split of the labelled rows.
pub fn settle(stored: Option<Masks>, known: Option<&[bool]>, rows: usize, seed: u64, notes: &mut Vec<String>) -> Masks {
    let empty = || Split::ALL.map(|_| vec![false; rows]);
    let Some(known) = known else { return empty() };
    if let Some(mut masks) = stored {
        let count = |masks: &Masks| masks.iter().flatten().filter(|&&set| set).count();
        let before = count(&masks);
        masks.iter_mut().for_each(|mask| mask.iter_mut().zip(known).for_each(|(set, known)| *set &= known));
        if count(&masks) < before {
            notes.push(format!("{} members of the split have no label and were left out", before - count(&masks)));
        }
        let shared = (0..rows).filter(|&row| masks[0][row] && (masks[1][row] || masks[2][row])).count();
        if shared > 0 {
            notes.push(format!("{shared} members of the training set are also in the validation or test set"));
        }
        return masks;
    }
    let mut labelled: Vec<usize> = (0..rows).filter(|&row| known[row]).collect();
    Stream::new(seed, "split").shuffle(&mut labelled);
    let (mut masks, fifth) = (empty(), labelled.len() / 5);
    for (place, row) in labelled.into_iter().enumerate() {
        let split = [Split::Test, Split::Valid].get(place.checked_div(fifth).unwrap_or(2)).unwrap_or(&Split::Train);
        masks[*split as usize][row] = true;
    }
    notes.push(format!("the data has no split, so it got one of 60%, 20% and 20% from --split-seed {seed}"));
    masks
}
