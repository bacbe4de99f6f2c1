//! Lists of different lengths, stored one after another.

use std::ops::Index;

/// A list of lists in compressed rows: the neighbours of each vertex, the nodes of each cell.
///
/// ```
/// let cells: ndhalo::Ragged<u64> = [vec![0, 1, 2], vec![1, 3, 4, 2]].into_iter().collect();
/// assert_eq!(cells[1], [1, 3, 4, 2]);
/// assert_eq!(cells.offsets(), [0, 3, 7]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ragged<T> {
    offsets: Vec<usize>,
    values: Vec<T>,
}

impl<T> Ragged<T> {
    /// No lists.
    pub fn new() -> Self {
        Self { offsets: vec![0], values: Vec::new() }
    }

    /// Adds a list.
    pub fn push(&mut self, list: impl IntoIterator<Item = T>) {
        self.values.extend(list);
        self.offsets.push(self.values.len());
    }

    /// The number of lists.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no lists.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The lists, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> + Clone {
        self.offsets.windows(2).map(|ends| &self.values[ends[0]..ends[1]])
    }

    /// Where each list starts in [`values`](Self::values), and where the last ends.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// All the lists, joined.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The same lists with other values, one for each of ours.
    pub(super) fn with_values<U>(&self, values: Vec<U>) -> Ragged<U> {
        assert_eq!(values.len(), self.values.len());
        Ragged { offsets: self.offsets.clone(), values }
    }
}

impl<T> Default for Ragged<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Index<usize> for Ragged<T> {
    type Output = [T];

    #[inline]
    fn index(&self, list: usize) -> &[T] {
        &self.values[self.offsets[list]..self.offsets[list + 1]]
    }
}

impl<T, L: IntoIterator<Item = T>> Extend<L> for Ragged<T> {
    fn extend<I: IntoIterator<Item = L>>(&mut self, lists: I) {
        lists.into_iter().for_each(|list| self.push(list));
    }
}

impl<T, L: IntoIterator<Item = T>> FromIterator<L> for Ragged<T> {
    fn from_iter<I: IntoIterator<Item = L>>(lists: I) -> Self {
        let mut ragged = Self::new();
        ragged.extend(lists);
        ragged
    }
}

/// Cuts `values` into lists of the given lengths.
pub(super) fn split<'a, T>(
    mut values: &'a [T],
    lens: &'a [usize],
) -> impl Iterator<Item = &'a [T]> {
    lens.iter().map(move |&len| values.split_off(..len).expect("the lengths add up to the values"))
}
