//! What one rank has recorded, as it travels to rank 0. Times are in nanoseconds.

use bytemuck::{Pod, Zeroable};

use super::timeline::Slice;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Totals {
    pub elapsed: u64,
    /// The time outside the library's communication.
    pub useful: u64,
    pub stamp: u64,
    pub first_mark: u64,
    /// The slices that the timeline had no room for.
    pub left_out: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct KindTotals {
    pub started: u64,
    pub bytes: u64,
    pub time: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PlanTotals {
    pub plan: u64,
    pub calls: u64,
    /// Pack, wait and unpack.
    pub times: [u64; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PeerTotals {
    pub plan: u64,
    pub peer: u64,
    /// Sent and received.
    pub bytes: [u64; 2],
}

pub(super) struct Summary {
    pub totals: Totals,
    pub notes: Vec<u32>,
    /// Each with its useful time. The first stands for none.
    pub regions: Vec<(String, u64)>,
    /// By the kind's code.
    pub kinds: Vec<KindTotals>,
    pub plans: Vec<PlanTotals>,
    pub peers: Vec<PeerTotals>,
    pub slices: Vec<Slice>,
}

impl Summary {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes, &[self.totals]);
        write(&mut bytes, &self.notes);
        write(&mut bytes, &self.kinds);
        write(&mut bytes, &self.plans);
        write(&mut bytes, &self.peers);
        write(&mut bytes, &self.slices);
        for (name, time) in &self.regions {
            write(&mut bytes, name.as_bytes());
            write(&mut bytes, &[*time]);
        }
        bytes
    }

    pub(super) fn from_bytes(mut bytes: &[u8]) -> Self {
        let bytes = &mut bytes;
        let mut summary = Self {
            totals: read(bytes)[0],
            notes: read(bytes),
            kinds: read(bytes),
            plans: read(bytes),
            peers: read(bytes),
            slices: read(bytes),
            regions: Vec::new(),
        };
        while !bytes.is_empty() {
            summary.regions.push((String::from_utf8_lossy(&read(bytes)).into(), read(bytes)[0]));
        }
        summary
    }
}

fn write<T: Pod>(bytes: &mut Vec<u8>, list: &[T]) {
    bytes.extend_from_slice(&size_of_val(list).to_ne_bytes());
    bytes.extend_from_slice(bytemuck::cast_slice(list));
}

fn read<T: Pod>(bytes: &mut &[u8]) -> Vec<T> {
    let mut take = |len| bytes.split_off(..len).expect("a summary is read as it was written");
    let len = bytemuck::pod_read_unaligned(take(size_of::<usize>()));
    bytemuck::pod_collect_to_vec(take(len))
}
