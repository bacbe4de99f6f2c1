//! From the keywords of a constructor to a decomposition and its bounds.

use itertools::Itertools;
use ndhalo::{Boundary, BoxBounds, BoxHalo, Communicator, Decomposition, HaloBounds, Side};
use pyo3::prelude::*;

use crate::arguments::{Given, check_len, count, counts, items, name_of, named, shown};
use crate::error::{agreed, bad, require};
use crate::gil::released;

const BOUNDARIES: [(&str, Boundary); 8] = [
    ("periodic", Boundary::Periodic),
    ("open", Boundary::Open),
    ("constant", Boundary::Constant),
    ("edge", Boundary::Edge),
    ("reflect", Boundary::Reflect),
    ("symmetric", Boundary::Symmetric),
    ("anti_reflect", Boundary::AntiReflect),
    ("anti_symmetric", Boundary::AntiSymmetric),
];

/// The keywords that describe a halo.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a, 'py> {
    pub halo: Given<'a, 'py>,
    pub boundary: Given<'a, 'py>,
    pub depth: Given<'a, 'py>,
    pub order: Given<'a, 'py>,
    pub star: bool,
}

/// A halo, with both sides of every axis spelled out.
#[derive(Clone)]
pub(crate) struct Bounds {
    pub widths: Vec<[usize; 2]>,
    pub boundaries: Vec<[Boundary; 2]>,
    depths: Vec<[usize; 2]>,
    star: bool,
    fortran_order: bool,
}

/// One value for everything; or one for each axis, which may be a pair `(prev, next)`.
fn per_side<T: Copy>(
    given: &Bound<'_, PyAny>,
    name: &str,
    axes: usize,
    parse: impl Fn(&Bound<'_, PyAny>, &str) -> PyResult<T>,
) -> PyResult<Vec<[T; 2]>> {
    let of_axis = |given: &Bound<'_, PyAny>| match items(given)?.as_deref() {
        None => Ok([parse(given, name)?; 2]),
        Some([prev, next]) => Ok([parse(prev, name)?, parse(next, name)?]),
        Some(_) => {
            Err(bad!("{name} has {} for an axis; give one value, or (prev, next)", shown(given)))
        }
    };
    match items(given)? {
        None => Ok(vec![of_axis(given)?; axes]),
        Some(sides) if axes == 1 && sides.len() == 2 => Ok(vec![of_axis(given)?]),
        Some(each) => {
            check_len(each.len(), name, axes, "axes")?;
            each.iter().map(of_axis).collect()
        }
    }
}

impl Options<'_, '_> {
    pub(crate) fn parse(self, axes: usize) -> PyResult<Bounds> {
        let widths = match self.halo {
            Some(halo) => per_side(halo, "`halo`", axes, count)?,
            None => vec![[1; 2]; axes],
        };
        let boundaries = match self.boundary {
            Some(given) => {
                per_side(given, "`boundary`", axes, |one, name| named(one, name, &BOUNDARIES))?
            }
            None => vec![[Boundary::Open; 2]; axes],
        };
        let depths = match self.depth {
            Some(depth) => per_side(depth, "`depth`", axes, count)?,
            None => widths.clone(),
        };
        let order = self.order.map(|order| named(order, "`order`", &[("C", false), ("F", true)]));
        let fortran_order = order.transpose()?.unwrap_or(false);
        Ok(Bounds { widths, boundaries, depths, star: self.star, fortran_order })
    }
}

/// The bounds of a span halo, which only copies.
pub(crate) fn span_bounds(halo: Given<'_, '_>, boundary: Given<'_, '_>) -> PyResult<HaloBounds> {
    let bounds = Options { halo, boundary, ..Options::default() }.parse(1)?;
    let ([prev, next], sides) = (bounds.widths[0], bounds.boundaries[0]);
    require!(
        sides == [Boundary::Periodic; 2] || sides == [Boundary::Open; 2],
        "`boundary` is {}; a `SpanHalo` takes \"periodic\" or \"open\", and a `BoxHalo` the others",
        bounds.boundary_text()
    );
    Ok(HaloBounds { prev, next, periodic: sides[0] == Boundary::Periodic })
}

/// The shortest of the forms that [`per_side`] takes.
fn per_side_text<T: Copy + PartialEq>(sides: &[[T; 2]], text: impl Fn(T) -> String) -> String {
    let of_axis = |&[prev, next]: &[T; 2]| {
        if prev == next { text(prev) } else { format!("({}, {})", text(prev), text(next)) }
    };
    match sides.iter().flatten().all_equal_value() {
        Ok(&everywhere) => text(everywhere),
        Err(_) => format!("[{}]", sides.iter().map(of_axis).join(", ")),
    }
}

impl Bounds {
    /// With `has_bytes`, there is one more axis, which has no ghosts.
    fn for_library(&self, has_bytes: bool) -> BoxBounds {
        let widths = self.widths.iter().chain(has_bytes.then_some(&[0; 2]));
        let widths = widths.map(|&[prev, next]| HaloBounds { prev, next, periodic: false });
        let mut bounds = BoxBounds::new(widths.collect_vec());
        for (axis, (kinds, &[prev, next])) in self.boundaries.iter().zip(&self.depths).enumerate() {
            bounds = bounds
                .boundary_at(axis, Side::Prev, kinds[0])
                .boundary_at(axis, Side::Next, kinds[1])
                .depth(axis, prev, next);
        }
        bounds = if self.star { bounds.star() } else { bounds };
        if self.fortran_order { bounds.fortran_order() } else { bounds }
    }

    pub(crate) fn boundary_names(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.boundaries.iter().map(|sides| sides.map(|kind| name_of(kind, &BOUNDARIES)).into())
    }

    /// A `boundary` argument in which exactly these axes are periodic.
    pub(super) fn with_periods<'py>(
        mut self,
        py: Python<'py>,
        periods: &[bool],
    ) -> PyResult<Bound<'py, PyAny>> {
        for (axis, (sides, &is_periodic)) in self.boundaries.iter_mut().zip(periods).enumerate() {
            require!(
                is_periodic || !sides.contains(&Boundary::Periodic),
                "axis {axis} is periodic in `boundary` but not in `cartesian`; make them agree"
            );
            *sides = if is_periodic { [Boundary::Periodic; 2] } else { *sides };
        }
        self.boundary_names().collect_vec().into_pyobject(py)
    }

    fn boundary_text(&self) -> String {
        per_side_text(&self.boundaries, |kind| format!("'{}'", name_of(kind, &BOUNDARIES)))
    }

    /// The keywords, for a `repr`.
    pub(crate) fn text(&self) -> String {
        let widths = per_side_text(&self.widths, |width| width.to_string());
        let star = if self.star { ", star=True" } else { "" };
        format!("halo={widths}, boundary={}{star}", self.boundary_text())
    }
}

/// Who is to own what, as a constructor is told.
pub(crate) enum Boxes<'a, 'py> {
    /// A global shape, and perhaps a process grid.
    Shape(&'a Communicator, &'a Bound<'py, PyAny>, Given<'a, 'py>),
    Over(&'a Decomposition),
}

/// All that it takes to build a box halo.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub decomposition: Decomposition,
    pub bounds: Bounds,
}

impl Recipe {
    /// A plan from a constructor's arguments. Collective.
    pub(crate) fn plan(
        py: Python<'_>,
        boxes: Boxes<'_, '_>,
        options: Options<'_, '_>,
    ) -> PyResult<(Self, BoxHalo)> {
        let (comm, shape, grid) = match boxes {
            Boxes::Shape(comm, shape, grid) => (comm, shape, grid),
            Boxes::Over(boxes) => {
                let bounds = agreed(py, boxes.comm(), || options.parse(boxes.shape().len()))?;
                let recipe = Self { decomposition: boxes.clone(), bounds };
                return released(py, || recipe.halo(None)).map(|halo| (recipe, halo));
            }
        };
        let (shape, grid, bounds) = agreed(py, comm, || {
            let shape = counts(shape, "`shape`")?;
            let grid = grid.map(|grid| counts(grid, "`process_grid`")).transpose()?;
            options.parse(shape.len()).map(|bounds| (shape, grid, bounds))
        })?;
        let halo = released(py, || match &grid {
            None => BoxHalo::new(comm, &shape, bounds.for_library(false)),
            Some(grid) => BoxHalo::over(
                &Decomposition::with_grid(comm, &shape, grid)?,
                bounds.for_library(false),
            ),
        })?;
        Ok((Self { decomposition: halo.decomposition().clone(), bounds }, halo))
    }

    /// What the library needs for cells that are numbers, or else records of so many bytes. Those
    /// lie along one more axis. Collective.
    pub(crate) fn parts(
        &self,
        record: Option<usize>,
    ) -> ndhalo::Result<(Decomposition, BoxBounds)> {
        Ok((with_bytes(&self.decomposition, record)?, self.bounds.for_library(record.is_some())))
    }

    /// Collective.
    pub(crate) fn halo(&self, record: Option<usize>) -> ndhalo::Result<BoxHalo> {
        let (decomposition, bounds) = self.parts(record)?;
        BoxHalo::over(&decomposition, bounds)
    }
}

/// The same boxes, with one more axis if the cells are records. Collective.
pub(super) fn with_bytes(
    boxes: &Decomposition,
    record: Option<usize>,
) -> ndhalo::Result<Decomposition> {
    let Some(bytes) = record else { return Ok(boxes.clone()) };
    let owned = boxes.owned_ranges().iter().cloned().chain(std::iter::once(0..bytes));
    Decomposition::from_boxes(
        boxes.comm(),
        &[boxes.shape(), &[bytes]].concat(),
        &owned.collect_vec(),
    )
}
