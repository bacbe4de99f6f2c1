//! The arrays of one call on a box halo, as the library takes them.

use std::any::Any;

use ndhalo::foreign::{Dynamic, DynamicFields, Pass, RawField};
use ndhalo::ops::{OpKind, Second};
use ndhalo::{BoxHalo, Walls};

use super::WallValues;
use crate::array::Cells;
use crate::call::{Call, Phase};
use crate::element::{Dtype, Element, with_element};
use crate::lent::Values;
use crate::ops::{AnyOp, Common, MAX, MIN, PLUS, is_common};

pub(super) enum Field<'a> {
    /// An array that is lent for writing, perhaps with `Walls` of its type.
    Lent(&'a Values, Option<Box<dyn Any + Send>>),
    Container(&'a mut Cells),
}

impl<'a> Field<'a> {
    /// # Safety
    ///
    /// The array is lent for writing throughout `'a`.
    #[inline]
    pub(super) unsafe fn lent(values: &'a Values, walls: Option<&WallValues>) -> Self {
        let typed = |walls: &WallValues| -> Box<dyn Any + Send> {
            with_element!(values.dtype.element, T => Box::new(walls.typed::<T>()))
        };
        Self::Lent(values, walls.map(typed))
    }

    #[inline]
    pub(super) fn dtype(&self) -> Dtype {
        match self {
            Self::Lent(values, _) => values.dtype,
            Self::Container(cells) => cells.dtype,
        }
    }

    #[inline]
    fn pass<T: Element, O: ndhalo::ops::Op<T>>(
        &mut self,
        pass: &mut impl Pass<O>,
    ) -> ndhalo::Result<()> {
        let mut container;
        pass.field(match self {
            Self::Lent(values, walls) => {
                let walls = walls.as_ref().and_then(|walls| walls.downcast_ref::<Walls<'_, T>>());
                // SAFETY: by the contract of `lent`.
                unsafe { values.field(walls) }
            }
            Self::Container(cells) => {
                container = cells.typed_mut::<T>();
                RawField::of(&mut container)
            }
        })
    }
}

struct Fields<'a, 'b>(&'a mut [Field<'b>]);

macro_rules! dynamic_fields {
    ($([$($generics:tt)*] $O:ty, |$T:ident| $has_loop:expr;)*) => {$(
        // SAFETY: nothing changes the list, or the arrays' shapes.
        unsafe impl<$($generics)*> DynamicFields<$O> for Fields<'_, '_> {
            fn each(&mut self, pass: &mut impl Pass<$O>) -> ndhalo::Result<()> {
                self.0.iter_mut().try_for_each(|field| {
                    with_element!(field.dtype().element, $T => if const { $has_loop } {
                        field.pass::<$T, $O>(pass)
                    } else {
                        unreachable!("a common op is chosen only if it suits every field")
                    })
                })
            }
        }
    )*};
}

dynamic_fields! {
    [] Second, |T| true;
    ['a] AnyOp<'a>, |T| true;
    [const CODE: u8] Common<CODE>, |T| is_common(CODE, T::TYPE);
}

#[inline]
pub(super) fn run(
    halo: &mut BoxHalo,
    fields: &mut [Field<'_>],
    call: Call<'_>,
) -> ndhalo::Result<()> {
    let (mut fields, phase) = (Fields(fields), call.phase);
    let Some(op) = call.op else {
        return match phase {
            Phase::Whole => halo.exchange(Dynamic(&mut fields)),
            Phase::Begin => halo.exchange_begin(Dynamic(&mut fields)).map(drop),
            Phase::Finalize => halo.exchange_finalize(Dynamic(&mut fields)),
        };
    };
    match (op, fields.0.iter().all(|field| op.is_common(field.dtype().element))) {
        (AnyOp::Named(OpKind::Plus), true) => reduce(halo, &mut fields, Common::<PLUS>, phase),
        (AnyOp::Named(OpKind::Max), true) => reduce(halo, &mut fields, Common::<MAX>, phase),
        (AnyOp::Named(OpKind::Min), true) => reduce(halo, &mut fields, Common::<MIN>, phase),
        _ => reduce(halo, &mut fields, op, phase),
    }
}

fn reduce<O>(
    halo: &mut BoxHalo,
    fields: &mut impl DynamicFields<O>,
    op: O,
    phase: Phase,
) -> ndhalo::Result<()> {
    match phase {
        Phase::Whole => halo.reduce(Dynamic(fields), op),
        Phase::Begin => halo.reduce_begin(Dynamic(fields), op).map(drop),
        Phase::Finalize => halo.reduce_finalize(Dynamic(fields), op),
    }
}
