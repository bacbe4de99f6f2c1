//! Tables that hold just the nearest neighbours, run as closures. With the offsets known to the
//! compiler, two planes share their loads.

use std::any::Any;

use itertools::Itertools;

use super::closure::Closure;
use super::stage::Kernel;
use super::sums::Term;
use super::{Neighbourhood, Point, Reach, Weight};

/// The loop for sorted terms, if they are such a star of floats in two or three axes.
pub(super) fn star_kernel(terms: &dyn Any) -> Option<Box<dyn Kernel>> {
    of_type::<f32>(terms).or_else(|| of_type::<f64>(terms))
}

fn of_type<T: Weight>(terms: &dyn Any) -> Option<Box<dyn Kernel>> {
    let terms = terms.downcast_ref::<Vec<Term<T>>>()?;
    star::<T, 2>(terms).or_else(|| star::<T, 3>(terms))
}

#[inline(always)]
fn arm<const D: usize>(axis: usize, step: isize) -> [isize; D] {
    let mut offset = [0; D];
    offset[axis] = step;
    offset
}

fn star<T: Weight, const D: usize>(terms: &[Term<T>]) -> Option<Box<dyn Kernel>> {
    let weight = |offset: [isize; D]| {
        let term =
            terms.iter().filter(|term| term.level == 0 && term.offset == offset).exactly_one();
        term.ok().map(|term| term.weight)
    };
    let arms = |step| {
        (0..D).map(|axis| weight(arm(axis, step))).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    let (prev, centre, next): ([T; D], _, [T; D]) = (arms(-1)?, weight([0; D]), arms(1)?);
    let update = move |[u]: [Neighbourhood<'_, T, D>; 1], _: Point<D>| {
        let mut sum = prev[0] * u[arm(0, -1)];
        for axis in 1..D {
            sum = sum + prev[axis] * u[arm(axis, -1)];
        }
        if let Some(centre) = centre {
            sum = sum + centre * u[[0; D]];
        }
        for later in 0..D {
            sum = sum + next[D - 1 - later] * u[arm(D - 1 - later, 1)];
        }
        [sum]
    };
    (terms.len() == 2 * D + usize::from(centre.is_some()))
        .then(|| Box::new(Closure::new([&Reach::star(1)], update)) as _)
}
