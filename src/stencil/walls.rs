//! Applies the boundaries to the planes of a tile, with the bits that an exchange would give.

use std::ops::Range;

use bytemuck::Pod;
use itertools::Itertools;

use super::cells::{View, lifted, row_axis, starts};
use super::survey::{SIDES, Survey};
use crate::halo::boxes::BoxLayout;
use crate::halo::boxes::trace::trace;
use crate::halo::boxes::walls::{Value, through_wall};
use crate::{Boundary, MAX_AXES, Side, Walls};

/// One layer of ghosts past an end of an axis.
#[derive(Clone, Debug)]
pub(super) struct Layer {
    pub at: isize,
    /// The cell that it shows; behind a constant, the cell at that wall.
    pub shows: isize,
    /// The walls that a value passes on its way, in order. An open side counts as a constant.
    walls: Vec<(Side, Boundary)>,
}

/// For each axis, the layers of one field's ghosts that tiles fill.
#[derive(Clone, Debug)]
pub(super) struct Ghosts(Vec<Vec<Layer>>);

impl Ghosts {
    /// The layers up to `widths` along the array's axes that are `filled`.
    pub(super) fn new(layout: &BoxLayout, widths: &[[usize; 2]], filled: &[bool]) -> Self {
        let along = |(axis, &len): (usize, &usize)| {
            let [prev, next] = if filled[axis] && len > 0 {
                widths[axis].map(|width| width as isize)
            } else {
                [0; 2]
            };
            let boundary = layout.axes[axis]
                .boundary
                .map(|kind| if kind == Boundary::Open { Boundary::Constant } else { kind });
            let layer = |at: isize| {
                let image = trace(at..at + 1, 0, len, boundary).remove(0);
                Layer { at, shows: image.cell as isize, walls: image.walls }
            };
            (-prev..0).chain(len as isize..len as isize + next).map(layer).collect()
        };
        Self(lifted(Vec::new(), layout.decomposition.shape().iter().enumerate().map(along)))
    }

    pub(super) fn radius(&self, axis: usize) -> usize {
        let prev = self.0[axis].iter().filter(|layer| layer.at < 0).count();
        prev.max(self.0[axis].len() - prev)
    }
}

/// A run of ghosts of one layer.
struct Line {
    /// The positions of the first ghost and of the cell that it shows, and the stride of both.
    to: isize,
    from: isize,
    stride: isize,
    count: usize,
    /// The first ghost's coordinates, and the axis along which the others follow.
    first: Vec<isize>,
    along: usize,
}

/// The ghosts of one layer in one plane.
pub(super) struct Sheet {
    axis: usize,
    pub layer: Layer,
    lines: Vec<Line>,
}

/// The ghosts that follow from one task's output on one tile.
pub(super) struct Fills {
    pub field: usize,
    /// Within each plane, in the order of the axes, as in `numpy.pad`.
    pub in_plane: Vec<Sheet>,
    /// Whole planes past the ends of the first axis.
    pub planes: Vec<Sheet>,
    /// The constant layers of `in_plane`, as wide as any task needs them, if there are no others.
    /// A plane keeps those from one use to the next.
    pub lasting: Option<Vec<Sheet>>,
}

impl Fills {
    /// The ghosts among `wanted`, from the `computed` cells. No task computes more than `widest`.
    pub(super) fn new(
        field: usize,
        ghosts: &Ghosts,
        wanted: &[Range<isize>],
        computed: &[Range<isize>],
        widest: &[Range<isize>],
        plane: &View,
    ) -> Option<Self> {
        let sheets = |axes: Range<usize>, cells: &[Range<isize>], wanted: &[Range<isize>]| {
            let (mut cells, mut sheets) = (cells.to_vec(), Vec::new());
            for axis in axes {
                let is_needed = |layer: &&Layer| {
                    wanted[axis].contains(&layer.at) && cells[axis].contains(&layer.shows)
                };
                let layers = ghosts.0[axis].iter().filter(is_needed).collect_vec();
                sheets.extend(layers.iter().map(|layer| Sheet::new(axis, layer, &cells, plane)));
                for layer in layers {
                    cells[axis] =
                        cells[axis].start.min(layer.at)..cells[axis].end.max(layer.at + 1);
                }
            }
            sheets
        };
        let axes = wanted.len();
        let (in_plane, planes) =
            (sheets(1..axes, computed, wanted), sheets(0..1, computed, wanted));
        let lasting = sheets(1..axes, widest, &plane.cells);
        let is_constant =
            |sheet: &Sheet| matches!(sheet.layer.walls[..], [(_, Boundary::Constant)]);
        let lasting = lasting.iter().all(is_constant).then_some(lasting);
        (!in_plane.is_empty() || !planes.is_empty()).then_some(Self {
            field,
            in_plane,
            planes,
            lasting,
        })
    }
}

impl Sheet {
    fn new(axis: usize, layer: &Layer, cells: &[Range<isize>], plane: &View) -> Self {
        let (mut cells, last) = (cells.to_vec(), cells.len() - 1);
        cells[axis] = layer.at..layer.at + 1;
        let along = row_axis(cells.len()).filter(|_| axis == last).unwrap_or(last);
        let line = |first: Vec<isize>| {
            let to = plane.position(&first);
            let from = to + (layer.shows - layer.at) * plane.strides[axis];
            Line { to, from, stride: plane.strides[along], count: cells[along].len(), first, along }
        };
        Self { axis, layer: layer.clone(), lines: starts(&cells, &[0, along]).map(line).collect() }
    }
}

/// One field's wall values.
pub(super) trait Filler: Sync {
    /// Whether each wall has the same value all along.
    fn is_uniform(&self) -> bool;

    /// Fills a sheet of the plane `to` from the plane `from`, which holds the first axis's `cell`.
    ///
    /// # Safety
    ///
    /// Both are planes of the sheet's tile, and nothing else accesses them.
    unsafe fn fill(
        &self,
        sheet: &Sheet,
        ghosts: &Ghosts,
        cell: usize,
        from: *const u8,
        to: *mut u8,
    );
}

pub(super) struct WallValues<T: 'static> {
    shape: Vec<usize>,
    /// For each axis and side.
    values: Vec<[Option<Value<'static, T>>; 2]>,
    /// 1 for a vector, whose own axis is the second.
    added_axes: usize,
}

impl<T: Pod> WallValues<T> {
    pub(super) fn new(
        layout: &BoxLayout,
        walls: &Walls<'static, T>,
        field: usize,
        survey: &Survey,
    ) -> Self {
        let shape = lifted(1, layout.decomposition.shape().iter().copied());
        let along = |axis: usize| {
            SIDES.map(|side| match layout.axes[axis].boundary[side as usize] {
                Boundary::Open => survey.value(field, axis, side).map(Value::Uniform),
                _ => walls.get(axis, side).cloned(),
            })
        };
        let values = lifted([None, None], (0..layout.axes.len()).map(along));
        Self { added_axes: shape.len() - layout.axes.len(), shape, values }
    }

    /// The global cell that the boundaries lead to from a ghost, or from a cell of the margin.
    fn shown(&self, ghosts: &Ghosts, axis: usize, at: isize) -> usize {
        let layer = ghosts.0[axis].iter().find(|layer| layer.at == at);
        layer.map_or(at.rem_euclid(self.shape[axis] as isize), |layer| layer.shows) as usize
    }
}

impl<T: Pod + Sync> Filler for WallValues<T> {
    fn is_uniform(&self) -> bool {
        !self.values.iter().flatten().any(|value| matches!(value, Some(Value::Varying(_))))
    }

    unsafe fn fill(
        &self,
        sheet: &Sheet,
        ghosts: &Ghosts,
        cell: usize,
        from: *const u8,
        to: *mut u8,
    ) {
        let (axis, axes) = (sheet.axis, self.shape.len());
        for line in &sheet.lines {
            let mut from = from.cast::<T>().wrapping_offset(line.from);
            let to = to.cast::<T>().wrapping_offset(line.to);
            // SAFETY: the line is within the planes.
            unsafe {
                if sheet.layer.walls.is_empty() {
                    line.map(from, to, |shown, _| shown);
                }
                for &(side, kind) in &sheet.layer.walls {
                    match &self.values[axis][side as usize] {
                        None => line.map(from, to, |shown, _| through_wall(kind, shown, None)),
                        Some(Value::Uniform(value)) => {
                            line.map(from, to, |shown, _| through_wall(kind, shown, Some(*value)))
                        }
                        Some(Value::Varying(value)) => {
                            let mut index = [cell; MAX_AXES];
                            (1..axes).for_each(|axis| {
                                index[axis] = self.shown(ghosts, axis, line.first[axis])
                            });
                            line.map(from, to, |shown, offset| {
                                index[line.along] =
                                    self.shown(ghosts, line.along, line.first[line.along] + offset);
                                index[axis] =
                                    if side == Side::Prev { 0 } else { self.shape[axis] - 1 };
                                through_wall(
                                    kind,
                                    shown,
                                    Some(value(&index[self.added_axes..axes])),
                                )
                            });
                        }
                    }
                    from = to;
                }
            }
        }
    }
}

impl Line {
    /// # Safety
    ///
    /// Both addresses begin a valid line.
    #[inline(always)]
    unsafe fn map<T: Pod>(&self, from: *const T, to: *mut T, mut ghost: impl FnMut(T, isize) -> T) {
        for offset in 0..self.count as isize {
            // SAFETY: by this function's contract.
            unsafe {
                *to.offset(offset * self.stride) = ghost(*from.offset(offset * self.stride), offset)
            };
        }
    }
}
