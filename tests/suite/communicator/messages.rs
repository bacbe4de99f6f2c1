//! Blocking messages, and probes.

use itertools::Itertools;
use ndhalo::{Communicator, Result};

use super::{LENS, neighbours, now, on_every_count, sleep, values_of};

#[test]
fn arrive_whole_and_in_order() {
    on_every_count(&[
        all_ranks_may_send_before_any_receives,
        order_is_kept_within_a_tag_and_communicator,
        a_flood_keeps_its_order,
        a_synchronous_send_waits_for_its_receive,
        a_buffered_send_waits_for_nobody,
        later_sends_move_what_waits,
        send_receive_shifts_round_a_ring,
        any_source_and_any_tag,
        a_probe_leaves_the_message,
        a_matched_probe_sets_it_aside,
        a_long_message_may_be_received_when_half_has_come,
    ]);
}

fn all_ranks_may_send_before_any_receives(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in LENS.into_iter().chain([140_000]) {
        let (own, theirs) = (values_of(comm.rank(), len), values_of(before, len));
        comm.send(&own, next, 0)?;
        comm.send_buffered(&own, next, 1)?;
        assert!(comm.receive::<u64>(before, 0)? == theirs, "{len} values");
        let mut buffer = vec![7u64; len + 1];
        let status = comm.receive_into(&mut buffer, before, 1)?;
        assert_eq!((status.source, status.tag, status.count::<u64>()), (before, 1, Some(len)));
        assert!(buffer[..len] == theirs && buffer[len] == 7, "{len} values");
    }
    Ok(())
}

fn order_is_kept_within_a_tag_and_communicator(comm: &Communicator) -> Result<()> {
    let ((next, before), twin) = (neighbours(comm), comm.split(0, 0)?);
    let streams = [(comm, 0), (comm, u32::MAX), (&twin, 0)];
    for len in LENS.into_iter().rev() {
        for (stream, (comm, tag)) in streams.into_iter().enumerate() {
            comm.send(&values_of(stream, len), next, tag)?;
        }
    }
    for (stream, (comm, tag)) in streams.into_iter().enumerate().rev() {
        for len in LENS.into_iter().rev() {
            assert!(comm.receive::<u64>(before, tag)? == values_of(stream, len));
        }
    }
    Ok(())
}

/// Far more than a queue in shared memory holds, from all ranks to one that comes late.
fn a_flood_keeps_its_order(comm: &Communicator) -> Result<()> {
    const MESSAGES: usize = 300;
    let message = |rank: usize, number: usize| {
        values_of(rank + number, if number.is_multiple_of(10) { LENS[number % 9] } else { 1 })
    };
    sleep(if comm.rank() == 0 { 5 } else { 0 });
    for number in 0..MESSAGES {
        match number % 100 {
            99 => comm.send(&message(comm.rank(), number), 0, 0)?,
            _ => comm.send_buffered(&message(comm.rank(), number), 0, 0)?,
        }
    }
    if comm.rank() == 0 {
        for (number, rank) in itertools::iproduct!(0..MESSAGES, 0..comm.size()) {
            assert!(comm.receive::<u64>(rank, 0)? == message(rank, number), "message {number}");
        }
    }
    Ok(())
}

fn a_synchronous_send_waits_for_its_receive(comm: &Communicator) -> Result<()> {
    let last = comm.size() - 1;
    for len in [0, 1, 20_000].into_iter().filter(|_| last > 0) {
        if comm.rank() == 0 {
            comm.send_synchronous(&values_of(0, len), last, 0)?;
            let returned = now();
            assert!(comm.receive::<u64>(last, 1)?[0] <= returned);
        } else if comm.rank() == last {
            // Neither its arrival nor a probe is enough.
            comm.probe(0, 0)?;
            sleep(2);
            let called = now();
            assert!(comm.receive::<u64>(0, 0)? == values_of(0, len));
            comm.send(&[called], 0, 1)?;
        }
    }
    Ok(())
}

/// The receiver stays out of the library until a file tells it that the sends have returned.
fn a_buffered_send_waits_for_nobody(comm: &Communicator) -> Result<()> {
    let ((_folder, signal), last) = (signal_file(comm)?, comm.size() - 1);
    let lens = LENS.repeat(3);
    if comm.rank() == 0 {
        lens.iter().try_for_each(|&len| comm.send_buffered(&values_of(0, len), last, 0))?;
        std::fs::write(&signal, "")?;
    }
    if comm.rank() == last {
        while !std::fs::exists(&signal)? {
            sleep(1);
        }
        for len in lens {
            assert!(comm.receive::<u64>(0, 0)? == values_of(0, len));
        }
    }
    Ok(())
}

/// Rank 0 does nothing but send, until a file tells it that the first message has come.
fn later_sends_move_what_waits(comm: &Communicator) -> Result<()> {
    let last = comm.size() - 1;
    let (_folder, signal) = signal_file(comm)?;
    if comm.rank() == 0 && last > 0 {
        comm.send_buffered(&values_of(0, 20_000), last, 0)?;
        while !std::fs::exists(&signal)? {
            comm.send_buffered(&[1u8], last, 1)?;
            sleep(1);
        }
        comm.send(&[0u8], last, 1)?;
    } else if comm.rank() == last && last > 0 {
        assert!(comm.receive::<u64>(0, 0)? == values_of(0, 20_000));
        std::fs::write(&signal, "")?;
        while comm.receive::<u8>(0, 1)? == [1] {}
    }
    Ok(())
}

/// A path that is the same on all ranks, in a folder of the last one's.
fn signal_file(comm: &Communicator) -> Result<(tempfile::TempDir, String)> {
    let folder = tempfile::tempdir()?;
    let mut path = folder.path().join("signal").to_str().unwrap().to_owned();
    comm.broadcast_string(&mut path, comm.size() - 1).map(|()| (folder, path))
}

fn send_receive_shifts_round_a_ring(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in LENS {
        let (own, mut buffer) = (values_of(comm.rank(), len), vec![0; len]);
        assert!(comm.send_receive(&own, next, before, 3)? == values_of(before, len));
        let status = comm.send_receive_into(&own, before, &mut buffer, None, 4)?;
        assert!(status.source == next && buffer == values_of(next, len));
    }
    Ok(())
}

fn any_source_and_any_tag(comm: &Communicator) -> Result<()> {
    let tag_of = |rank: usize| 10 + rank as u32;
    comm.send(&[comm.rank()], 0, tag_of(comm.rank()))?;
    // A collective's letters must not match.
    let gather = comm.begin().gather_varying(vec![usize::MAX; 100], 0)?;
    let mut sources = Vec::new();
    while comm.rank() == 0 && sources.len() < comm.size() {
        let mut source = [0];
        let status = comm.receive_into(&mut source, None, None)?;
        assert_eq!((status.source, status.tag), (source[0], tag_of(source[0])));
        sources.push(status.source);
    }
    assert!(sources.iter().all_unique());
    gather.finish().map(drop)
}

fn a_probe_leaves_the_message(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in LENS {
        comm.send(&values_of(comm.rank(), len), next, 5)?;
        let status = comm.probe(None, None)?;
        assert_eq!((status.source, status.tag, status.bytes), (before, 5, 8 * len));
        assert_eq!((status.count::<u64>(), status.count::<f64>()), (Some(len), None));
        assert_eq!((comm.try_probe(before, 5)?, comm.try_probe(before, 6)?), (Some(status), None));
        assert!(comm.receive::<u64>(before, 5)? == values_of(before, len));
    }
    assert_eq!(comm.try_probe(None, None)?, None);
    Ok(())
}

fn a_matched_probe_sets_it_aside(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in LENS {
        (0..3).try_for_each(|number| comm.send(&values_of(number, len), next, 0))?;
        let first = comm.matched_probe(before, 0)?;
        let second = loop {
            match comm.try_matched_probe(None, 0)? {
                Some(message) => break message,
                None => std::thread::yield_now(),
            }
        };
        assert_eq!((first.status().source, second.status().bytes), (before, 8 * len));
        assert!(second.receive::<u64>()? == values_of(1, len));
        // Put back, it comes before the third again.
        drop(first);
        let mut buffer = vec![0u64; len];
        comm.matched_probe(before, None)?.receive_into(&mut buffer)?;
        assert!(
            buffer == values_of(0, len) && comm.receive::<u64>(before, 0)? == values_of(2, len)
        );
    }
    Ok(())
}

/// A probe that finds nothing takes in whatever has come.
fn a_long_message_may_be_received_when_half_has_come(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for (number, len) in [20_000, 140_000].into_iter().enumerate() {
        comm.send_buffered(&values_of(comm.rank(), len), next, 0)?;
        comm.probe(before, 0)?;
        assert_eq!(comm.try_probe(before, 1)?, None);
        let mut buffer = vec![0; len];
        match number {
            0 => buffer = comm.receive(before, 0)?,
            _ => drop(comm.receive_into(&mut buffer, before, 0)?),
        }
        assert!(buffer == values_of(before, len));
    }
    Ok(())
}

#[test]
fn a_rank_may_wait_long_for_another_of_its_threads() {
    let main = |comm: &Communicator| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                sleep(100);
                comm.send(&[7u8], 0, 0).unwrap();
            });
            comm.receive::<u8>(0, 0)
        })
    };
    assert_eq!(ndhalo::run(1, main).unwrap(), [[7]]);
}
