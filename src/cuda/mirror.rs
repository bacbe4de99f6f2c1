//! A table on the GPU that is uploaded only when it changes.

use super::{Allocation, Event, Gpu, Pinned};
use crate::Result;

#[derive(Default)]
pub(crate) struct Mirror {
    /// The last is in use. Freeing the others would wait for the GPU.
    copies: Vec<Copies>,
    /// How much of it is current.
    len: usize,
}

struct Copies {
    on_host: Pinned,
    on_gpu: Allocation,
    uploaded: Event,
}

impl Mirror {
    /// Makes room for so many bytes.
    #[inline]
    pub(crate) fn reserve(&mut self, gpu: &Gpu, bytes: usize) -> Result<()> {
        if self.copies.last().map_or(0, |last| last.on_gpu.bytes) < bytes {
            let (context, bytes) = (gpu.context, bytes.next_power_of_two());
            let (on_host, on_gpu) =
                (Pinned::zeroed(context, bytes)?, Allocation::new(context, bytes)?);
            self.copies.push(Copies { on_host, on_gpu, uploaded: Event::new(context, false)? });
            self.len = 0;
        }
        Ok(())
    }

    /// Makes the table hold `contents` for the stream's later work, and gives its address. The
    /// caller has ordered the stream after all earlier uses.
    pub(crate) fn update(&mut self, gpu: &Gpu, contents: &[u8]) -> Result<u64> {
        self.reserve(gpu, contents.len().max(1))?;
        let Copies { on_host, on_gpu, uploaded } = self.copies.last().expect("there is one now");
        // SAFETY: the host's copy has room. It is written only once its last upload has read it.
        unsafe {
            if std::slice::from_raw_parts(on_host.start, self.len) != contents {
                while !uploaded.has_passed()? {
                    std::thread::yield_now();
                }
                self.len = 0;
                on_host.start.copy_from_nonoverlapping(contents.as_ptr(), contents.len());
                on_gpu.start_write(
                    gpu,
                    std::ptr::slice_from_raw_parts(on_host.start, contents.len()),
                )?;
                uploaded.record(gpu)?;
                self.len = contents.len();
            }
        }
        Ok(on_gpu.address)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.copies.iter().map(|copies| 2 * copies.on_gpu.bytes).sum()
    }
}
