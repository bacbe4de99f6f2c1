//! Takes a box halo's arrays to the engine, and applies the boundaries around that.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use bytemuck::Pod;

use super::BoxHalo;
use super::blocks::Strides;
use super::fields::{Fields, Pass, RawField};
use super::layout::BoxLayout;
use crate::Result;
use crate::error::ensure;
use crate::halo::Direction;
pub(super) use crate::halo::Phase;
use crate::halo::engine::Engine;
use crate::halo::memory::Field;
use crate::ops::{Op, Second};

/// A plan forgets the strides that it has compiled for when it has met this many kinds, beyond two
/// for each layout.
pub(crate) const MAX_VARIANTS: usize = 256;

/// A layout, compiled for arrays of some strides. The engine numbers its parts alike.
pub(super) struct Variant {
    pub layout: usize,
    pub memory: Strides,
}

/// The fields of the call under way, kept so that no call allocates.
#[derive(Default)]
pub(super) struct FieldList(Vec<Field<'static>>);

// SAFETY: its addresses are followed only within the call that stored them.
unsafe impl Send for FieldList {}

/// The layout of a call's `number`th array: its own in a joined plan, or else the only one.
pub(super) fn layout_index(layouts: &[Arc<BoxLayout>], number: usize) -> usize {
    if layouts.len() == 1 { 0 } else { number }
}

/// Checks a call's `number`th array, which has an `own` layout if it is a container. Gives the
/// index of its layout in the plan.
#[inline(always)]
pub(crate) fn check_array(
    layouts: &[Arc<BoxLayout>],
    number: usize,
    shape: &[usize],
    own: Option<&BoxLayout>,
) -> Result<usize> {
    let (index, count) = (layout_index(layouts, number), layouts.len());
    ensure!(
        index < count,
        InvalidArgument,
        "`fields` has more arrays than the {count} halos that were joined; pass one for each"
    );
    let layout = &layouts[index];
    ensure!(
        shape.iter().eq(&layout.local_shape),
        InvalidArgument,
        "array {number} of `fields` has the shape {shape:?}; pass one of the local shape {:?}, which includes the ghosts",
        layout.local_shape
    );
    ensure!(
        own.is_none_or(|own| own.digest == layout.digest || own.suits(layout)),
        InvalidArgument,
        "array {number} of `fields` has other boxes, widths or boundaries than the plan; pass the arrays in the order that their halos were joined"
    );
    Ok(index)
}

#[inline(always)]
pub(crate) fn check_count(arrays: usize, layouts: usize) -> Result<()> {
    ensure!(
        arrays >= layouts,
        InvalidArgument,
        "`fields` has {arrays} arrays, but the plan is for {layouts}; pass one for each"
    );
    Ok(())
}

/// Checks each array, and lists it for the engine.
struct Listing<'a> {
    engine: &'a mut Engine,
    layouts: &'a [Arc<BoxLayout>],
    variants: &'a mut Vec<Variant>,
    fields: &'a mut Vec<Field<'static>>,
}

impl Listing<'_> {
    #[inline(always)]
    fn checked<T: Pod>(&mut self, array: RawField<'_, T>) -> Result<Field<'static>> {
        let index = check_array(self.layouts, self.fields.len(), array.shape, array.layout)?;
        self.layouts[index].check_walls(array.walls)?;
        let fits = |variant: &Variant| {
            variant.layout == index && variant.memory.matches(array.shape, array.strides)
        };
        let part = match self.variants[index..].iter().position(fits) {
            Some(later) => index + later,
            None => self.compile(index, Strides::of(array.shape, array.strides))?,
        };
        let memory = &self.variants[part].memory;
        let cells = slice_from_raw_parts_mut(array.first.wrapping_sub(memory.origin), memory.span);
        self.engine.field(part, cells, cells, 1)
    }

    #[cold]
    fn compile(&mut self, layout: usize, memory: Strides) -> Result<usize> {
        self.engine.add_variant(layout, self.layouts[layout].compile(&memory)?);
        self.variants.push(Variant { layout, memory });
        Ok(self.variants.len() - 1)
    }
}

impl Pass<Second> for Listing<'_> {
    #[inline(always)]
    fn field<T: Pod>(&mut self, array: RawField<'_, T>) -> Result<()> {
        let field = self.checked(array)?;
        self.fields.push(field);
        Ok(())
    }
}

struct ListingWithOp<'a, 'b, O>(&'a mut Listing<'b>, &'a O);

impl<O> Pass<O> for ListingWithOp<'_, '_, O> {
    #[inline(always)]
    fn field<T: Pod>(&mut self, array: RawField<'_, T>) -> Result<()>
    where
        O: Op<T>,
    {
        let field = self.0.checked(array)?.with_op::<T, O>(self.1);
        // SAFETY: the list is used only within the call that borrows the op.
        self.0.fields.push(unsafe { std::mem::transmute::<Field<'_>, Field<'static>>(field) });
        Ok(())
    }
}

/// Applies the boundaries to arrays that have been checked.
struct Boundaries<'a> {
    layouts: &'a [Arc<BoxLayout>],
    direction: Direction,
    number: usize,
}

impl<O> Pass<O> for Boundaries<'_> {
    fn field<T: Pod>(&mut self, array: RawField<'_, T>) -> Result<()> {
        let layout = &self.layouts[layout_index(self.layouts, self.number)];
        self.number += 1;
        // SAFETY: the listing has checked the shape, and the array is borrowed exclusively.
        unsafe {
            match self.direction {
                Direction::Exchange => layout.apply_walls(&array),
                Direction::Reduce => layout.flip_signs(&array),
            }
        }
        Ok(())
    }
}

impl BoxHalo {
    #[inline]
    pub(super) fn call_exchange(&mut self, fields: &mut impl Fields, phase: Phase) -> Result<()> {
        self.list(|listing| fields.each(listing))?;
        // SAFETY: the arrays are listed, and borrowed exclusively throughout.
        unsafe { self.run_engine(Direction::Exchange, phase) }?;
        if phase == Phase::Begin {
            Ok(())
        } else {
            self.apply_boundaries(fields, Direction::Exchange)
        }
    }

    #[inline]
    pub(super) fn call_reduce<O, F: Fields<O>>(
        &mut self,
        fields: &mut F,
        op: &O,
        phase: Phase,
    ) -> Result<()> {
        let list = |halo: &mut Self, fields: &mut F| {
            halo.list(|listing| fields.each(&mut ListingWithOp(listing, op)))
        };
        list(self, fields)?;
        let flips = phase != Phase::Finalize && self.layouts.iter().any(|layout| layout.negates);
        if flips {
            self.apply_boundaries(fields, Direction::Reduce)?;
            // That borrowed the arrays anew, which ends the use of the listed addresses.
            list(self, fields)?;
        }
        // SAFETY: the arrays are listed, and they and the op are borrowed throughout.
        let outcome = unsafe { self.run_engine(Direction::Reduce, phase) };
        if flips {
            self.apply_boundaries(fields, Direction::Reduce)?;
        }
        outcome
    }

    #[inline(always)]
    fn list(&mut self, each: impl FnOnce(&mut Listing<'_>) -> Result<()>) -> Result<()> {
        let Self { engine, layouts, variants, fields: FieldList(fields) } = self;
        if variants.len() > 3 * layouts.len() + MAX_VARIANTS {
            variants.truncate(layouts.len());
            engine.forget_variants();
        }
        fields.clear();
        let listed = each(&mut Listing { engine, layouts, variants, fields }).and_then(|()| {
            check_count(fields.len(), layouts.len())?;
            engine.check_total(fields)
        });
        listed.map_err(|error| engine.refuse(error))
    }

    /// # Safety
    ///
    /// The listed arrays and op are still borrowed.
    #[inline(always)]
    unsafe fn run_engine(&mut self, direction: Direction, phase: Phase) -> Result<()> {
        // SAFETY: by this function's contract; arrays that are borrowed exclusively are distinct.
        unsafe { phase.run(&mut self.engine, direction, &self.fields.0) }
    }

    #[inline(always)]
    fn apply_boundaries<O>(&self, fields: &mut impl Fields<O>, direction: Direction) -> Result<()> {
        if self.layouts.iter().all(|layout| layout.patches.is_empty()) {
            return Ok(());
        }
        fields.each(&mut Boundaries { layouts: &self.layouts, direction, number: 0 })
    }
}
