//! Non-blocking and persistent messages, and how requests end.

use ndhalo::{Communicator, ErrorKind, Request, Requests, Result, ops, wait_all, wait_any};

use super::{LENS, neighbours, on_every_count, values_of};
use crate::common::assert_error;
use crate::common::ring::Ring;

type Send = fn(Requests<'_>, Vec<u64>, usize) -> Result<Request<u64>>;

const SENDS: [Send; 3] = [
    |form, values, to| form.send(values, to, 0),
    |form, values, to| form.send_synchronous(values, to, 0),
    |form, values, to| form.send_buffered(values, to, 0),
];

#[test]
fn end_as_their_blocking_calls_do() {
    on_every_count(&[
        each_send_in_each_form,
        receives_match_in_the_order_begun,
        test_is_false_until_the_other_end_has_come,
        wait_any_gives_each_as_it_ends,
        only_an_unmatched_receive_is_cancelled,
        an_active_request_refuses_a_start,
        any_may_be_dropped_or_forgotten,
        every_wait_advances_them,
    ]);
}

fn each_send_in_each_form(comm: &Communicator) -> Result<()> {
    let (rank, (next, before)) = (comm.rank(), neighbours(comm));
    for (send, len) in itertools::iproduct!(SENDS, LENS) {
        let sent = send(comm.begin(), values_of(rank, len), next)?;
        let received = comm.begin().receive::<u64>(before, 0)?;
        assert!(
            sent.finish()? == values_of(rank, len) && received.finish()? == values_of(before, len)
        );

        let receive = comm.prepare().receive_into(vec![0; 3], before, 0)?;
        let mut pair = [receive, send(comm.prepare(), vec![0; len], next)?];
        for round in 0..2 {
            pair[1].values_mut()?.copy_from_slice(&values_of(rank + round, len));
            pair.iter_mut().try_for_each(|request| request.start())?;
            wait_all(&mut pair)?;
            assert!(pair[0].wait()? == values_of(before + round, len), "{len} values");
            assert_eq!(pair[0].status().map(|status| status.source), Some(before));
        }
    }
    Ok(())
}

fn receives_match_in_the_order_begun(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    let receive =
        |len: usize| comm.begin().receive::<u64>(len.is_multiple_of(2).then_some(before), 0);
    let receives = LENS.map(receive);
    LENS.into_iter().try_for_each(|len| comm.send(&values_of(len, len), next, 0))?;
    for (receive, len) in receives.into_iter().zip(LENS).rev() {
        assert!(receive?.finish()? == values_of(len, len));
    }
    Ok(())
}

fn test_is_false_until_the_other_end_has_come(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    let mut receive = comm.begin().receive::<u8>(before, 0)?;
    let mut send = comm.begin().send_synchronous(vec![1u8], next, 1)?;
    comm.barrier()?;
    assert!(!receive.test()? && !send.test()? && receive.is_active());
    comm.barrier()?;
    comm.send(&comm.receive::<u8>(before, 1)?, next, 0)?;
    let mut sum = comm.begin().all_reduce(vec![1; 100], ops::Plus)?;
    while !(receive.test()? && send.test()? && sum.test()?) {
        std::thread::yield_now();
    }
    assert!(!receive.is_active() && receive.wait()? == [1] && sum.wait()? == [comm.size(); 100]);
    Ok(())
}

fn wait_any_gives_each_as_it_ends(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    let mut receives = [0, 1, 2].map(|tag| comm.begin().receive::<u32>(before, tag).unwrap());
    for tag in [2, 0, 1] {
        comm.send(&[tag], next, tag)?;
        assert_eq!(wait_any(&mut receives)?, Some(tag as usize));
        assert_eq!(receives[tag as usize].wait()?, [tag]);
        comm.barrier()?;
    }
    assert_eq!(wait_any(&mut receives)?, None);

    let (mut never, mut barrier) = (comm.begin().receive::<u8>(None, 9)?, comm.begin().barrier()?);
    assert_eq!(wait_any(&mut [&mut *never, &mut barrier])?, Some(1));
    Ok(())
}

fn only_an_unmatched_receive_is_cancelled(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in [1, 20_000] {
        let mut receive = comm.begin().receive::<u64>(before, 0)?;
        assert!(receive.cancel() && !receive.is_active() && receive.wait()?.is_empty());
        comm.barrier()?;
        let mut send = comm.begin().send_synchronous(values_of(0, len), next, 0)?;
        assert!(!send.cancel());
        // The message is still there, and the request starts again.
        comm.probe(before, 0)?;
        receive.start()?;
        assert!(!receive.cancel() && receive.wait()? == values_of(0, len));
        send.wait()?;
    }
    let mut barrier = comm.begin().barrier()?;
    assert!(!barrier.cancel());
    barrier.wait()
}

fn an_active_request_refuses_a_start(comm: &Communicator) -> Result<()> {
    let mut sum = comm.begin().all_reduce(vec![1], ops::Plus)?;
    assert_error(sum.start(), ErrorKind::CallOrder, &["`all_reduce` is still active", "`wait`"]);
    assert_error(sum.values_mut(), ErrorKind::CallOrder, &["still active"]);
    assert_eq!(sum.wait()?, [comm.size()]);
    Ok(())
}

fn any_may_be_dropped_or_forgotten(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    let ends: [fn(Request<u64>); 2] = [drop, std::mem::forget];
    for (end, send, len) in itertools::iproduct!(ends, SENDS, [1, 10_000]) {
        drop(comm.begin().receive::<u64>(before, 0)?);
        comm.barrier()?;
        end(send(comm.begin(), values_of(1, len), next)?);
        assert!(comm.receive::<u64>(before, 0)? == values_of(1, len));
        // A receive that has matched takes its message with it.
        comm.send_buffered(&values_of(3, len), next, 1)?;
        comm.probe(before, 1)?;
        end(comm.begin().receive::<u64>(before, 1)?);
        let gather = comm.begin().all_gather(values_of(2, len))?;
        match comm.rank() {
            0 => end(gather),
            _ => assert!(gather.finish()? == values_of(2, len).repeat(comm.size())),
        }
    }
    Ok(())
}

/// Odd ranks finish a collective before their halo exchange and message, and even ones after.
fn every_wait_advances_them(comm: &Communicator) -> Result<()> {
    let ((next, before), mut ring) = (neighbours(comm), Ring::new(comm, 2)?);
    let part = comm.split(0, 0)?;
    for on in [comm, &part] {
        let mut scan = on.begin().scan(vec![1; 2_500], ops::Plus)?;
        if comm.rank() % 2 == 1 {
            scan.wait()?;
        }
        ring.check_round(0)?;
        comm.send_receive(&[0u8], next, before, 0)?;
        assert!(scan.finish()? == [comm.rank() + 1; 2_500]);
    }
    Ok(())
}
