//! Where a pattern's cells lie, and a solver's work on them there.

use ndhalo::{Communicator, Result};

use super::Contender;
use crate::cells::{self, Cells};
use crate::field::Field;
use crate::pattern::{Face, Pattern, counted_positions};
use crate::plan::{self, Plan};

pub trait Storage: Sized + 'static {
    /// Some faces' cells, ready for [`rewrite`](Self::rewrite) and [`check`](Self::check).
    type Listed<'a>;

    /// Of a timed round.
    const FEWEST_STEPS: usize;

    /// The library's plan. **Collective.**
    fn plan(&self, comm: &Communicator, pattern: &Pattern) -> Result<Box<dyn Plan<Self>>>;

    /// What the library is compared with. **Collective.**
    fn peers(
        &self,
        comm: &Communicator,
        pattern: &Pattern,
    ) -> Result<Vec<Box<dyn Contender<Self>>>>;

    fn list<'a>(&self, faces: &'a [Face]) -> Result<Self::Listed<'a>>;

    /// Zeroes the cells, and forgets the checks so far.
    fn clear(&mut self) -> Result<()>;

    fn store(&mut self, values: &[f64]) -> Result<()>;

    fn load(&mut self) -> Result<Vec<f64>>;

    fn rewrite(&mut self, sent: &Self::Listed<'_>, value: f64) -> Result<()>;

    /// Reads the cells, each of which should hold `value` times the number of its faces.
    fn check(&mut self, received: &Self::Listed<'_>, value: f64) -> Result<()>;

    /// Waits until the work so far is done.
    fn wait(&mut self) -> Result<()>;

    fn all_were_right(&mut self) -> Result<bool>;
}

pub struct Listed<'a> {
    lists: Vec<&'a Cells>,
    /// What an exchange of ones brings to their sum: a cell in m faces gets m, and is read m times.
    weight: f64,
}

impl Storage for Field {
    type Listed<'a> = Listed<'a>;

    const FEWEST_STEPS: usize = 1;

    fn plan(&self, comm: &Communicator, pattern: &Pattern) -> Result<Box<dyn Plan>> {
        Ok(plan::build(comm, pattern)?)
    }

    fn peers(&self, comm: &Communicator, pattern: &Pattern) -> Result<Vec<Box<dyn Contender>>> {
        match plan::separate_calls(comm, pattern)? {
            Some(separate) => Ok(vec![separate]),
            #[cfg(feature = "mpi")]
            None => crate::peers::all(comm, pattern, self),
            #[cfg(not(feature = "mpi"))]
            None => Ok(Vec::new()),
        }
    }

    fn list<'a>(&self, faces: &'a [Face]) -> Result<Listed<'a>> {
        let weight =
            counted_positions(faces).iter().map(|&[_, count]| f64::from(count).powi(2)).sum();
        Ok(Listed { lists: faces.iter().map(|face| &face.cells).collect(), weight })
    }

    fn clear(&mut self) -> Result<()> {
        self.cells().fill(0.0);
        self.was_wrong = false;
        Ok(())
    }

    fn store(&mut self, values: &[f64]) -> Result<()> {
        self.cells().copy_from_slice(values);
        Ok(())
    }

    fn load(&mut self) -> Result<Vec<f64>> {
        Ok(self.cells().to_vec())
    }

    #[inline(always)]
    fn rewrite(&mut self, sent: &Listed<'_>, value: f64) -> Result<()> {
        cells::rewrite(&sent.lists, self.cells(), value);
        Ok(())
    }

    #[inline(always)]
    fn check(&mut self, received: &Listed<'_>, value: f64) -> Result<()> {
        self.was_wrong |= cells::sum(&received.lists, self.cells()) != value * received.weight;
        Ok(())
    }

    #[inline(always)]
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn all_were_right(&mut self) -> Result<bool> {
        Ok(!self.was_wrong)
    }
}
