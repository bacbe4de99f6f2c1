//! A log can be printed, serialized and replayed.

use itertools::Itertools;
use ndhalo::observe::Kind;
use ndhalo::recovery::{Log, Loop, Recovery, State};
use ndhalo::{Communicator, ErrorKind, Result, ops};

use super::{run, workload};
use crate::common::{assert_error, within_turn};

fn recovery() -> Recovery {
    Recovery::new().spares(1).every(4)
}

fn ring(comm: &Communicator, time: &mut Loop, increment: u64) -> Result<(u64, Log)> {
    let mut own = comm.rank() as u64;
    while time.next(7, || State::new().per_rank("own", &mut own))?.is_some() {
        comm.send(&[own + increment], (comm.rank() + 1) % 3, 0)?;
        own = comm.receive::<u64>((comm.rank() + 2) % 3, 0)?[0];
        own += comm.all_reduce(own, ops::Max)?;
    }
    Ok((own, time.log()?))
}

fn ring_logs() -> (Vec<u64>, Vec<Log>) {
    run(&recovery(), 3, |comm, time| ring(comm, time, 1)).results.unwrap().into_iter().unzip()
}

#[test]
fn a_log_has_each_operation_since_the_checkpoint() {
    let log = ring_logs().1.remove(1);
    assert_eq!((log.rank(), log.steps()), (1, 4..7));
    let sends = log.entries().filter(|entry| entry.kind == Kind::Send).collect_vec();
    assert_eq!(
        sends.iter().map(|it| (it.step, it.to)).collect_vec(),
        [4, 5, 6].map(|it| (Some(it), 2))
    );
    // A send, a receive and an all-reduce; and the ranks compare their logs after the first step.
    assert_eq!([1, 2].map(|at| sends[at].operation - sends[at - 1].operation), [4, 3]);
    assert!(log.entries().map(|entry| entry.operation).is_sorted());

    let text = log.to_string();
    let line =
        [sends[0].operation as usize, 4, 2, sends[0].contents.len()].iter().join(" ") + " send";
    assert!(text.starts_with("rank 1 of 3, steps 4..7\n"), "{text}");
    assert!(text.lines().any(|it| it.split_whitespace().join(" ") == line), "{text}");
    assert_eq!(text.lines().count(), 2 + log.entries().count());
}

#[test]
fn each_rank_replays_alone_from_serialized_logs() {
    let main = |comm: &Communicator, time: &mut Loop| {
        Ok((workload::main(comm, time, &drop)?, time.log()?.to_bytes()))
    };
    let results = run(&recovery(), 3, main).results.unwrap();
    let logs = results.iter().map(|(_, bytes)| Log::from_bytes(bytes).unwrap()).collect_vec();
    for (rank, (bits, _)) in results.iter().enumerate() {
        assert_eq!(*bits, within_turn(|| recovery().replay(&logs, rank, main)).unwrap().0);
    }
}

#[test]
fn a_replay_that_differs_from_its_log_is_an_error() {
    let (results, logs) = ring_logs();
    let replay = |logs: &[Log], increment| {
        within_turn(|| recovery().replay(logs, 2, |comm, time| Ok(ring(comm, time, increment)?.0)))
    };
    assert_eq!(replay(&logs, 1), Ok(results[2]));
    assert_error(replay(&logs, 2), ErrorKind::Mismatch, &["differs from the log", "(send)"]);
    assert_error(replay(&logs[1..], 1), ErrorKind::InvalidArgument, &["`logs`", "3 ranks"]);
}

#[test]
fn a_damaged_log_is_refused() {
    let mut bytes = ring_logs().1[0].to_bytes();
    assert_error(Log::from_bytes(&bytes[..100]), ErrorKind::Damaged, &["log", "truncated"]);
    bytes[100] ^= 1;
    assert_error(Log::from_bytes(&bytes), ErrorKind::Damaged, &["corrupt"]);
}
