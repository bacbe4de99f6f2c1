//! `loom` runs the protocol in all interleavings with up to three preemptions, and fails on any racing access to a payload.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU32;
use loom::thread;

use super::*;

#[derive(Clone, Default)]
struct Slot(Arc<Contents>);

#[derive(Default)]
struct Contents {
    flag: AtomicU32,
    lease: AtomicU32,
    payload: UnsafeCell<u32>,
    successor: UnsafeCell<Option<Slot>>,
}

impl Flagged for Slot {
    fn flag(&self) -> &impl Word {
        &self.0.flag
    }
}

fn write<T>(cell: &UnsafeCell<T>, value: T) {
    // SAFETY: loom panics before an access that races.
    cell.with_mut(|place| unsafe { *place = value });
}

fn read<T: Clone>(cell: &UnsafeCell<T>) -> T {
    // SAFETY: loom panics before an access that races.
    cell.with(|place| unsafe { (*place).clone() })
}

fn send(trade: &Trade<Slot>, value: u32, stage: Stage, flexible: bool) {
    write(&trade.outbox().0.payload, value);
    trade.post(Post { stage, flexible });
}

fn grow(trade: &mut Trade<Slot>) {
    let larger = Slot::default();
    write(&trade.outbox().0.successor, Some(larger.clone()));
    trade.relocate(larger);
}

/// Waits for a post that this side may read, or that declines its offer.
fn wait(trade: &mut Trade<Slot>, flexible: bool) -> Post {
    loop {
        match trade.peek() {
            Some(post) if post.stage == Stage::Relocated => {
                trade.follow(read(&trade.inbox().0.successor).unwrap());
            }
            Some(post) if flexible || !post.stage.continues() => return post,
            _ => thread::yield_now(),
        }
    }
}

fn receive(trade: &mut Trade<Slot>, flexible: bool) -> u32 {
    wait(trade, flexible);
    let value = read(&trade.inbox().0.payload);
    trade.turn();
    value
}

/// Spin loops make the schedules endless, so preemptions are bounded, as `loom` advises.
fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

/// Runs `side` as both ranks, from the given round on.
fn check_pair(round: u32, side: fn(u32, Trade<Slot>)) {
    model(move || {
        let (a, b) = (Slot::default(), Slot::default());
        let other = Trade { round, ..Trade::new(b.clone(), a.clone()) };
        let peer = thread::spawn(move || side(1, other));
        side(0, Trade { round, ..Trade::new(a, b) });
        peer.join().unwrap();
    });
}

fn three_rounds(me: u32, mut trade: Trade<Slot>) {
    for round in 0..3 {
        send(&trade, 10 * round + me, Stage::Whole, false);
        assert_eq!(receive(&mut trade, false), 10 * round + 1 - me);
    }
}

#[test]
fn rounds_never_race_or_mix() {
    check_pair(ROUND, three_rounds);
}

#[test]
fn the_round_counter_may_wrap() {
    check_pair(0u32.wrapping_sub(ROUND), three_rounds);
}

#[test]
fn slots_grow_while_the_peer_runs() {
    check_pair(ROUND, |me, mut trade| {
        for round in 0..2 {
            if me == 0 || round == 1 {
                grow(&mut trade);
            }
            send(&trade, 10 * round + me, Stage::Whole, false);
            assert_eq!(receive(&mut trade, false), 10 * round + 1 - me);
        }
    });
}

#[test]
fn a_declined_offer_is_written_over() {
    check_pair(ROUND, |me, mut trade| {
        if me == 0 {
            send(&trade, 99, Stage::Chunk, true);
            assert!(!wait(&mut trade, true).flexible);
            grow(&mut trade);
        }
        send(&trade, me, Stage::Whole, me == 0);
        assert_eq!(receive(&mut trade, me == 0), 1 - me);
        send(&trade, 10 + me, Stage::Whole, false);
        assert_eq!(receive(&mut trade, false), 11 - me);
    });
}

#[test]
fn lent_memory_is_not_read_once_it_is_taken_back() {
    for lender_gives_up in [false, true] {
        model(move || {
            let (a, b) = (Slot::default(), Slot::default());
            let memory = Arc::new(UnsafeCell::new(7));
            let (mut other, borrowed) = (Trade::new(b.clone(), a.clone()), memory.clone());
            let borrower = thread::spawn(move || {
                send(&other, 0, Stage::Whole, true);
                assert_eq!(wait(&mut other, true).stage, Stage::Lent);
                if claim(&other.inbox().0.lease) {
                    assert_eq!(read(&borrowed), 7);
                    release(&other.inbox().0.lease);
                    other.turn();
                    send(&other, 0, Stage::LastChunk, true);
                }
            });
            let mut trade = Trade::new(a.clone(), b);
            offer(&a.0.lease);
            send(&trade, 0, Stage::Lent, true);
            if lender_gives_up {
                while !revoke(&a.0.lease) {
                    thread::yield_now();
                }
            } else {
                receive(&mut trade, true);
                send(&trade, 0, Stage::LastChunk, true);
                receive(&mut trade, true);
            }
            write(&memory, 8);
            borrower.join().unwrap();
        });
    }
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_slot_reused_too_early() {
    check_pair(ROUND, |me, mut trade| {
        send(&trade, me, Stage::Whole, false);
        wait(&mut trade, false);
        read(&trade.inbox().0.payload);
        write(&trade.outbox().0.payload, 0);
    });
}
