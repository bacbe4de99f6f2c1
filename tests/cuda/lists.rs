//! Span and index halos against the serial oracle of the host's property tests, bit for bit.

use std::convert::identity;

use bytemuck::Pod;
use half::bf16;
use ndhalo::cuda::{Arithmetic, DeviceBuffer, DeviceHalo, Gpu, driver};
use ndhalo::num_complex::Complex32;
use ndhalo::ops::OpKind::{self, *};
use ndhalo::{HaloBounds, HaloImpl, Result, Route, SpanHalo};

use crate::common::variant::{LARGE_MESSAGES, MESSAGES, SHARED};
use crate::common::{count, for_each_job};
use crate::elements::{OddSized, OverAligned, awkward, complex, inexact, larger, smaller};
use crate::list_oracle::{Call, Oracle, Sample};
use crate::pattern::{Pattern, SEEDS_FOR_ALL_KINDS};
use crate::{cases, on_gpu_counts, on_gpu_variants, on_gpus};

/// An op, and what it should do.
type Op<T> = (OpKind, fn(T, T) -> T);

struct Checker<'a> {
    gpu: &'a Gpu,
    halo: DeviceHalo,
    oracle: Oracle<'a>,
    len: usize,
}

impl Checker<'_> {
    fn check<T: Pod>(&mut self, sample: Sample<T>, op: Option<Op<T>>) -> Result<()> {
        let (halo, shape) = (&mut self.halo, [self.len, self.oracle.per_entry]);
        let mut buffer = DeviceBuffer::zeroed(self.gpu, shape[0] * shape[1])?;
        let call = op.map_or(Call::Exchange, |(_, reference)| Call::Reduce(reference));
        self.oracle.check(sample, call, &mut |values, is_split| {
            buffer.copy_from_host(values)?;
            let view = &mut [buffer.shaped(&shape)?][..];
            match (op, is_split) {
                (None, false) => halo.exchange(view),
                (Some((op, _)), false) => halo.reduce(view, op),
                (None, true) => {
                    halo.exchange_begin(&mut *view)?;
                    halo.progress()?;
                    halo.exchange_finalize(view)
                }
                (Some((op, _)), true) => {
                    halo.reduce_begin(&mut *view).and_then(|()| halo.reduce_finalize(view, op))
                }
            }?;
            buffer.copy_to_host(values).map(|()| Vec::new())
        })
    }

    fn check_exchange_and_sum(&mut self) -> Result<()> {
        self.check(identity, None)?;
        self.check(inexact, Some((Plus, |a, b| a + b)))
    }

    fn check_every_op(&mut self) -> Result<()> {
        self.check_exchange_and_sum()?;
        self.check(complex, Some((Multiplies, |a, b| a * b)))?;
        self.check(awkward, Some((Max, larger)))?;
        self.check(awkward, Some((Min, smaller)))?;
        self.check(|bits| bits as u16, Some((Second, |_, b| b)))
    }
}

fn for_each_pattern(
    comm: &ndhalo::Communicator,
    gpu: &Gpu,
    seeds: impl IntoIterator<Item = usize>,
    check: impl Fn(&mut Checker) -> Result<()>,
) -> Result<()> {
    seeds.into_iter().try_for_each(|seed| {
        let pattern = Pattern::random(comm.size(), seed);
        let ([owned, ghosts], len) = (pattern.groups(comm.rank()), pattern.lens[comm.rank()]);
        let halo = match seed % 3 {
            0 => pattern.index_halo(comm)?.to_device(gpu),
            _ => HaloImpl::from_groups(comm, len, &owned, &ghosts)?.to_device(gpu),
        }?;
        check(&mut Checker { gpu, halo, oracle: Oracle::new(comm, &pattern, seed), len })
    })
}

#[test]
fn index_halos_match_the_oracle_for_every_op() {
    on_gpus(|comm, gpu| {
        // The short form gives each rank count other kinds of pattern.
        let step = if comm.size() == 1 { 1 } else { cases(gpu, [2, 1, 1]) };
        let seeds =
            (0..count(1, 8) * SEEDS_FOR_ALL_KINDS).skip(comm.size() / 4 % step).step_by(step);
        for_each_pattern(comm, gpu, seeds, |checker| checker.check_every_op())
    });
}

#[test]
fn span_halos_match_the_oracle_for_every_op() {
    let check = |comm: &ndhalo::Communicator, gpu: &Gpu| {
        // Ranks that own nothing and a halo that wraps many times; and runs of several tiles.
        for (global_len, prev, next) in [(3, 11, 2), (1030 * comm.size(), 1025, 3)] {
            let bounds = HaloBounds { prev, next, periodic: true };
            let (pattern, host) = (
                Pattern::span(comm.size(), global_len, bounds),
                SpanHalo::new(comm, global_len, bounds)?,
            );
            let oracle = Oracle::new(comm, &pattern, 0);
            let mut checker =
                Checker { gpu, halo: host.to_device(gpu)?, oracle, len: host.local_len() };
            if global_len == 3 {
                checker.check_every_op()
            } else {
                checker.check_exchange_and_sum()
            }?;
        }
        Ok(())
    };
    on_gpu_variants(&[1, 2, 4], &[SHARED, LARGE_MESSAGES], check);
}

#[test]
fn every_number_type_computes_as_on_the_host() {
    macro_rules! check_integers {
        ($checker:ident: $($integer:ty)*) => {$(
            $checker.check(|bits| bits as $integer, Some((Plus, <$integer>::wrapping_add)))?;
            $checker.check(|bits| bits as $integer | 1, Some((Multiplies, <$integer>::wrapping_mul)))?;
            $checker.check(|bits| bits as $integer, Some((Max, Ord::max)))?;
            $checker.check(|bits| bits as $integer, Some((Min, Ord::min)))?;
        )*};
    }
    // Some of its sums and products are subnormal.
    let tiny = |bits: u64| bits as i32 as f32 * [1e-9, 1e-29, f32::from_bits(1)][bits as usize % 3];
    let narrow = |bits| Complex32::from_polar(1.0, bits as u16 as f32);
    on_gpu_counts(&[1], |comm, gpu| {
        for_each_pattern(comm, gpu, [1, 2], |checker| {
            check_integers!(checker: i8 i16 i32 i64 u8 u16 u32 u64);
            checker.check(tiny, Some((Plus, |a, b| a + b)))?;
            checker.check(tiny, Some((Multiplies, |a, b| a * b)))?;
            checker.check(inexact, Some((Multiplies, |a, b| a * b)))?;
            checker.check(inexact, Some((Max, |a, b| if b > a || b.is_nan() { b } else { a })))?;
            checker.check(narrow, Some((Plus, |a, b| a + b)))?;
            checker.check(narrow, Some((Multiplies, |a, b| a * b)))
        })
    });
}

/// Python's tests hold the other two kinds of [`Arithmetic`] to NumPy.
#[test]
fn every_bfloat16_computes_as_in_the_half_crate() {
    let owners = Vec::from_iter((0..=u16::MAX).map(bf16::from_bits));
    // Sums are inexact only between numbers of about the same size.
    let mut rng = fastrand::Rng::with_seed(0);
    let ghosts =
        Vec::from_iter((0..=u16::MAX).map(|bits| bf16::from_bits(bits ^ rng.u16(..) & 0x87ff)));
    let ops: [Op<bf16>; 3] = [
        (Plus, |a, b| a + b),
        (Multiplies, |a, b| a * b),
        (Min, |a, b| if b < a || b.is_nan() { b } else { a }),
    ];
    on_gpu_counts(&[1], |comm, gpu| {
        let bounds = HaloBounds { prev: 0, next: owners.len(), periodic: true };
        let mut halo = SpanHalo::new(comm, owners.len(), bounds)?.to_device(gpu)?;
        ops.iter().try_for_each(|&(op, reference)| {
            let mut cells = DeviceBuffer::from_host(gpu, &[&owners[..], &ghosts].concat())?;
            halo.reduce(cells.view().computing_as(Arithmetic::Bfloat16)?, op)?;
            for ((&a, &b), got) in owners.iter().zip(&ghosts).zip(cells.to_host()?) {
                let expected = reference(a, b);
                let agree =
                    got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan();
                assert!(agree, "{op:?} of {a} and {b} is {expected}, not {got}");
            }
            Ok(())
        })
    });
}

#[test]
fn entries_of_any_size_match_the_oracle() {
    on_gpu_counts(&[2], |comm, gpu| {
        for_each_pattern(comm, gpu, [1, 3].into_iter().take(cases(gpu, [1, 2, 2])), |checker| {
            checker.check(|bits| bits as u8, None)?;
            checker.check(OddSized::sample, None)?;
            checker.check(OddSized::sample, Some((Second, |_, b| b)))?;
            checker.check(OverAligned::sample, None)?;
            checker.check(OverAligned::sample, Some((Second, |_, b| b)))?;
            for per_entry in [3, 4] {
                checker.oracle.per_entry = per_entry;
                checker.check(awkward, None)?;
                checker.check(inexact, Some((Plus, |a, b| a + b)))?;
            }
            Ok(())
        })?;
        // These outgrow the first outbox, and the blocks that share a tile.
        let mut halo = SpanHalo::new(comm, 2, HaloBounds::periodic(1))?.to_device(gpu)?;
        let shape = [3, 70_001];
        let [own, other, sum] =
            &[comm.rank() + 1, 2 - comm.rank(), 3 * (comm.rank() + 1)].map(|factor| {
                [1, 2, 3, 4, 5, 6, 7].map(|k| k * factor).repeat(shape[1])[..shape[1]].to_vec()
            });
        let mut cells = DeviceBuffer::from_host(gpu, &own.repeat(3))?;
        halo.exchange(cells.shaped(&shape)?)?;
        halo.reduce(cells.shaped(&shape)?, Plus)?;
        assert!(cells.to_host()? == [&other[..], sum, other].concat());
        Ok(())
    });
}

#[test]
fn routes_follow_the_transport_and_the_settings() {
    for (variant, shares_memory) in [(SHARED, true), (MESSAGES, false)] {
        for_each_job(2, &[variant], |job| {
            let is_mpi = ndhalo::launched_by_mpi();
            for device_pointers in [false, true] {
                let expected = match (shares_memory, is_mpi) {
                    (true, false) => Route::DeviceCopy,
                    (true, true) => Route::DeviceIpc,
                    (false, true) if device_pointers && mpi_takes_pointers() => {
                        Route::DeviceMessage
                    }
                    (false, _) => Route::Staged,
                };
                let mut settings = job.settings.clone();
                settings.device_pointers = device_pointers;
                let check = |comm: &ndhalo::Communicator| {
                    let gpu = Gpu::of(comm)?;
                    // Four ghosts a side reach round to the rank's own cells.
                    let mut halo =
                        SpanHalo::new(comm, 6, HaloBounds::periodic(4))?.to_device(&gpu)?;
                    let routes: Vec<_> = halo
                        .neighbours()
                        .map(|neighbour| (neighbour.route, neighbour.halo))
                        .collect();
                    assert_eq!(routes[comm.rank()], (Some(Route::Local), 2));
                    assert_eq!(routes[1 - comm.rank()], (Some(expected), 6));
                    let (own, other) = (comm.rank(), 1 - comm.rank());
                    let mut cells = DeviceBuffer::from_host(&gpu, &[own; 11])?;
                    halo.exchange(&mut cells)?;
                    assert_eq!(cells.to_host()?[..5], [own, other, other, other, own]);
                    if expected == Route::DeviceMessage {
                        let mut context = std::ptr::null_mut();
                        // SAFETY: the driver has started.
                        unsafe { driver::cuCtxGetCurrent(&mut context) }.result().unwrap();
                        assert!(!context.is_null(), "MPI has no context for its later copies");
                    }
                    Ok(())
                };
                settings.run(2, check).unwrap();
            }
        });
    }
}

/// The scripts know, by other means than the library's.
fn mpi_takes_pointers() -> bool {
    std::env::var("NDHALO_TEST_MPI_TAKES_POINTERS").is_ok_and(|value| value == "1")
}
