//! Tells each vertex's row in a sample that is being drawn.

use super::NONE;
use crate::base::fork::Lock;
use std::sync::Arc;

/// Arrays with [`NONE`] for each vertex of one set, kept between calls so that a sample costs only its own size.
#[derive(Clone)]
pub(super) struct SparePlaces {
    count: usize,
    arrays: Arc<Lock<Vec<Vec<u32>>>>,
}

impl SparePlaces {
    pub fn new(count: usize) -> Self {
        Self { count, arrays: Arc::default() }
    }

    pub fn take(&self) -> Vec<u32> {
        let spare = self.arrays.lock().pop();
        spare.unwrap_or_else(|| vec![NONE; self.count])
    }

    /// Takes back an array in which no vertices but these have places.
    pub fn give_back(&self, mut places: Vec<u32>, vertices: &[usize]) {
        vertices.iter().for_each(|&vertex| places[vertex] = NONE);
        self.arrays.lock().push(places);
    }
}

impl std::fmt::Debug for SparePlaces {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SparePlaces({})", self.count)
    }
}
