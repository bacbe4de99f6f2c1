//! Which part of a call is being made.

use super::Direction;
use super::engine::Engine;
use super::memory::Field;
use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Whole,
    Begin,
    Finalize,
}

impl Phase {
    /// # Safety
    ///
    /// As for [`Engine::run`].
    #[inline(always)]
    pub(super) unsafe fn run(
        self,
        engine: &mut Engine,
        direction: Direction,
        fields: &[Field<'_>],
    ) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe {
            match self {
                Self::Whole => engine.run(direction, fields),
                Self::Begin => engine.begin(direction, fields),
                Self::Finalize => engine.finalize(direction, fields),
            }
        }
    }
}
