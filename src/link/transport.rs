//! What carries bytes between ranks.

/// One rank's end of a job's connections. Each call returns once this rank's side of it is done.
pub(crate) trait Transport: Send {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// The name of this rank's machine.
    fn machine(&self) -> String;

    /// Sends and receives all of these at once. Between two ranks, messages pair up in the order given, and an empty
    /// one is no message.
    fn transfer(&self, sends: Vec<(usize, &[u8])>, receives: Vec<(usize, &mut [u8])>);

    /// Fills `all` with each rank's `words`, in rank order.
    fn all_gather(&self, words: &[u64], all: &mut [u64]);

    /// Makes sure that no rank waits for this one, which has panicked and is about to drop its end.
    fn abort(&self);
}
