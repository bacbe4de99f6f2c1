//! What the varying collectives return.

/// A list from each rank, joined in rank order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parts<T> {
    /// All the lists, one after another.
    pub values: Vec<T>,
    /// The length of each.
    pub counts: Vec<usize>,
}

impl<T> Parts<T> {
    /// Each rank's list.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> {
        let mut rest = &self.values[..];
        self.counts.iter().map(move |&count| {
            rest.split_off(..count).expect("the counts add up to the number of values")
        })
    }
}
