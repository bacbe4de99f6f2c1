//! Checks a call's arrays against the plan.

use super::abi::{MAX_ENTRIES, Op};
use super::calls::{Call, Listed};
use super::part::Part;
use super::view::check_gpu;
use super::{DeviceHalo, DeviceView, walls};
use crate::error::ensure;
use crate::halo::boxes::{self, MAX_VARIANTS, Strides};
use crate::halo::memory::field_signature;
use crate::{MAX_AXES, Result};

impl DeviceHalo {
    pub(super) fn list(&mut self, views: &[DeviceView<'_>], call: Call) -> Result<()> {
        let layouts = self.boxes.len().max(1);
        if self.parts.len() > 3 * layouts + MAX_VARIANTS {
            self.parts.truncate(layouts);
        }
        self.fields.clear();
        for (number, view) in views.iter().enumerate() {
            let DeviceView { gpu, element, .. } = *view;
            check_gpu(gpu.ordinal(), &self.gpu)?;
            gpu.check_stream()?;
            let (part, per_entry) = match self.boxes.is_empty() {
                true => (0, self.values_an_entry(view)?),
                false => (self.part_for(number, view)?, 1),
            };
            let (Part { layout, memory, .. }, entry_bytes) =
                (&self.parts[part], per_entry.saturating_mul(element.bytes));
            ensure!(
                (1..=MAX_ENTRIES).contains(&entry_bytes),
                InvalidArgument,
                "an entry of array {number} has {entry_bytes} bytes; use from 1 to {MAX_ENTRIES}"
            );
            self.fields.push(Listed {
                layout: *layout,
                part,
                cells: view.first.wrapping_sub((memory.origin * entry_bytes) as u64),
                entry_bytes,
                signature: field_signature(element.signature, per_entry),
                element,
                op: call.op.map_or(Ok(Op::Copy), |kind| element.op(kind))?,
                walls: None,
            });
        }
        boxes::check_count(views.len(), layouts)
    }

    /// For a span or index halo.
    fn values_an_entry(&self, view: &DeviceView<'_>) -> Result<usize> {
        let (len, shape) = (self.parts[0].memory.span, view.shape);
        ensure!(
            shape.first() == Some(&len),
            InvalidArgument,
            "an array has the shape {shape:?}, but the plan has {len} entries; pass one whose first axis is that long"
        );
        ensure!(
            view.walls.is_none(),
            InvalidArgument,
            "an array has walls, but the plan is no box halo; leave them out"
        );
        let mut axes = shape.iter().zip(view.strides.unwrap_or_default()).rev();
        let follows = |faster: usize, (&len, &stride): (&usize, &isize)| {
            (len == 1 || stride == faster as isize).then(|| faster.saturating_mul(len))
        };
        ensure!(
            shape.contains(&0) || axes.try_fold(1, follows).is_some(),
            InvalidArgument,
            "an array is not contiguous in C order, as a span or index halo on a GPU needs; pass a contiguous one"
        );
        Ok(shape[1..].iter().copied().fold(1, usize::saturating_mul))
    }

    /// For a box halo: the part for the array's layout and strides.
    fn part_for(&mut self, number: usize, view: &DeviceView<'_>) -> Result<usize> {
        let (index, shape) =
            (boxes::check_array(&self.boxes, number, view.shape, view.layout)?, view.shape);
        walls::check(&self.boxes[index], view)?;
        let mut in_c_order = [1; MAX_AXES];
        (1..shape.len())
            .rev()
            .for_each(|axis| in_c_order[axis - 1] = in_c_order[axis] * shape[axis] as isize);
        let strides = view.strides.unwrap_or(&in_c_order[..shape.len()]);
        if let Some(part) = self
            .parts
            .iter()
            .position(|part| part.layout == index && part.memory.matches(shape, strides))
        {
            return Ok(part);
        }
        let memory = Strides::of(shape, strides);
        let strips = self.boxes[index].strips(&memory)?;
        self.parts.push(Part::new(&self.gpu, &self.outline, index, memory, strips)?);
        Ok(self.parts.len() - 1)
    }
}
