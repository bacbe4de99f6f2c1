//! Algorithms that write each owned cell on its own.

use bytemuck::Pod;
use ndarray::Dimension;

use super::pieces::Workers;
use super::rows::{Row, Rows, with_vectors};
use crate::array::dimension;
use crate::{DistributedArray, Result, ops};

impl<T: Pod + Send + Sync, D: Dimension> DistributedArray<T, D> {
    /// Sets every owned cell to `value`.
    pub fn fill(&mut self, value: T) {
        self.map_in_place(move |_| value);
    }

    /// Sets every owned cell to `value_at` its global index.
    ///
    /// ```
    /// use ndhalo::{DistributedArray, HaloBounds};
    ///
    /// ndhalo::run(3, |comm| {
    ///     let mut u = DistributedArray::zeros(comm, [4, 5], HaloBounds::open(1))?;
    ///     u.fill_with(|(i, j)| 10 * i + j);
    ///     assert_eq!(u.get([3, 2])?, Some(32));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn fill_with(&mut self, value_at: impl Fn(D::Pattern) -> T + Sync) {
        let corner: D = dimension(self.owned_ranges().iter().map(|range| range.start));
        self.update(
            Rows::<D, 1>::along_last_axis([&self.halo]),
            #[inline(always)]
            move |cells, row| {
                let (first, last_axis) = (corner.clone() + row.index.clone(), corner.ndim() - 1);
                for (along, cell) in cells.iter_mut().enumerate() {
                    let mut index = first.clone();
                    index[last_axis] += row.skipped + along;
                    *cell = value_at(index.into_pattern());
                }
            },
        );
    }

    /// Replaces every owned cell `x` with `f(x)`.
    pub fn map_in_place(&mut self, f: impl Fn(T) -> T + Sync) {
        self.update(
            Rows::longest([&self.halo]),
            #[inline(always)]
            move |cells, _| {
                for cell in cells {
                    *cell = f(*cell);
                }
            },
        );
    }

    /// Sets every owned cell to `f` of the same cell of `source`.
    ///
    /// # Errors
    ///
    /// If `source` has another shape, or another box on this rank. Halo widths may differ.
    pub fn map_from<U: Pod + Sync>(
        &mut self,
        source: &DistributedArray<U, D>,
        f: impl Fn(U) -> T + Sync,
    ) -> Result<()> {
        self.check_same_box(source, "source")?;
        self.update_with(source, move |_, value| f(value));
        Ok(())
    }

    /// Replaces every owned cell `x` with `f(x, y)`, where `y` is the same cell of `other`.
    ///
    /// # Errors
    ///
    /// As for [`map_from`](Self::map_from).
    pub fn zip_with<U: Pod + Sync>(
        &mut self,
        other: &DistributedArray<U, D>,
        f: impl Fn(T, U) -> T + Sync,
    ) -> Result<()> {
        self.check_same_box(other, "other")?;
        self.update_with(other, f);
        Ok(())
    }

    /// Replaces every owned cell `x` with `f(x, y, z)`, where `y` and `z` are the same cell of
    /// `first` and `second`.
    ///
    /// # Errors
    ///
    /// As for [`map_from`](Self::map_from).
    pub fn zip_with_two<U: Pod + Sync, V: Pod + Sync>(
        &mut self,
        first: &DistributedArray<U, D>,
        second: &DistributedArray<V, D>,
        f: impl Fn(T, U, V) -> T + Sync,
    ) -> Result<()> {
        self.check_same_box(first, "first")?;
        self.check_same_box(second, "second")?;
        let (ys, zs) = (first.stored(), second.stored());
        self.update(
            Rows::longest([&self.halo, &first.halo, &second.halo]),
            #[inline(always)]
            move |cells, row| {
                let (ys, zs) = (&ys[row.within(1)], &zs[row.within(2)]);
                for ((cell, &y), &z) in cells.iter_mut().zip(ys).zip(zs) {
                    *cell = f(*cell, y, z);
                }
            },
        );
        Ok(())
    }

    /// Copies the owned cells of `source`, which has the same shape and any decomposition. Between
    /// equal boxes no cell travels; otherwise this is [`redistribute_from`](Self::redistribute_from).
    /// **Collective**, unless both arrays are over one [`Decomposition`](crate::Decomposition).
    pub fn copy_from(&mut self, source: &Self) -> Result<()> {
        if !self.shares_decomposition(source) {
            let fits = u8::from(self.check_same_box(source, "source").is_ok());
            if self.combine("`copy_from`", (), Ok(Some(fits)), &ops::Min)? == Some(0) {
                return self.redistribute_from(source);
            }
        }
        self.update_with(source, |_, value| value);
        Ok(())
    }

    fn update_with<U: Pod + Sync>(
        &mut self,
        other: &DistributedArray<U, D>,
        f: impl Fn(T, U) -> T + Sync,
    ) {
        let ys = other.stored();
        self.update(
            Rows::longest([&self.halo, &other.halo]),
            #[inline(always)]
            move |cells, row| {
                for (cell, &y) in cells.iter_mut().zip(&ys[row.within(1)]) {
                    *cell = f(*cell, y);
                }
            },
        );
    }

    /// Gives `write` each row of this array, which is the first in `rows`.
    #[inline(always)]
    fn update<const N: usize>(
        &mut self,
        rows: Rows<D, N>,
        write: impl Fn(&mut [T], Row<'_, D, N>) + Sync,
    ) {
        let storage = Divided(self.storage.cells.as_raw());
        Workers::for_cells::<T>(self.comm(), rows.cells).for_each(rows.cells, |cells| {
            with_vectors(
                #[inline(always)]
                || {
                    rows.visit(
                        cells,
                        #[inline(always)]
                        // SAFETY: `self` is borrowed exclusively, and each cell is visited once.
                        |row| write(unsafe { &mut *storage.part(row.within(0)) }, row),
                    );
                },
            );
        });
    }
}

/// Storage in which each thread writes its own rows.
struct Divided<T>(*mut [T]);

// SAFETY: it gives out only raw pointers, to values that may change threads.
unsafe impl<T: Send> Sync for Divided<T> {}

impl<T> Divided<T> {
    #[inline(always)]
    fn part(&self, range: std::ops::Range<usize>) -> *mut [T] {
        assert!(range.end <= self.0.len(), "a row lies within its array");
        let start = self.0.cast::<T>().wrapping_add(range.start);
        std::ptr::slice_from_raw_parts_mut(start, range.len())
    }
}
