//! A mistake is an error on every rank concerned. It changes and loses nothing, and the job goes on.

use ndhalo::ErrorKind::{CallOrder, InvalidArgument, Mismatch, System};
use ndhalo::untyped::{Block, Element, Operation, Reducer};
use ndhalo::{Communicator, Result, Senders, ops};

use super::{neighbours, one_by_one, values_of};
use crate::common::{assert_error, on_ranks};

#[test]
fn is_refused_on_every_rank_concerned() {
    let checks = [
        ranks_that_differ,
        a_root_out_of_range,
        parts_that_do_not_fit,
        a_peer_out_of_range,
        a_buffer_too_small_or_of_another_type,
        a_failed_request_stays_failed,
        an_op_that_communicates,
        a_batch_delivers_what_has_succeeded,
        batches_that_differ,
        mistaken_senders,
        a_place_too_small,
        a_missing_or_binary_file,
    ];
    on_ranks(3, |comm| one_by_one(comm, &checks));
}

/// `bad` on rank 1, and `good` on the others.
fn spoil<T>(comm: &Communicator, good: T, bad: T) -> T {
    if comm.rank() == 1 { bad } else { good }
}

/// Makes a collective from values, a root and an op.
type Make = fn(Block<'static>, usize, Reducer<'static>) -> Operation<'static>;

/// Each with what the ranks must agree on, apart from the element type.
const COLLECTIVES: &[(&[&str], Make)] = &[
    (&["length", "`root`"], |values, root, _| Operation::broadcast(values, root)),
    (&["`root`"], |values, root, _| Operation::broadcast_vec(values, root)),
    (&["length", "`root`", "`op`"], |values, root, op| Operation::reduce(values, op, root)),
    (&["length", "`op`"], |values, _, op| Operation::all_reduce(values, op)),
    (&["length", "`op`"], |values, _, op| Operation::scan(values, op)),
    (&["length", "`op`"], |values, _, op| Operation::exclusive_scan(values, op)),
    (&["length", "`op`"], |values, _, op| Operation::reduce_scatter(values, op)),
    (&["length", "`op`"], |values, _, op| {
        let counts = [values.len(), 0, 0];
        Operation::reduce_scatter_varying(values, &counts, op)
    }),
    (&["length", "`root`"], |values, root, _| Operation::gather(values, root)),
    (&["`root`"], |values, root, _| Operation::gather_varying(values, root)),
    (&["length"], |values, _, _| Operation::all_gather(values)),
    (&[], |values, _, _| Operation::all_gather_varying(values)),
    (&["`root`"], |values, root, _| Operation::scatter(values, root)),
    (&["`root`"], |values, root, _| {
        let counts = [0, values.len(), 0];
        Operation::scatter_varying(values, &counts, root)
    }),
    (&["length"], |values, _, _| Operation::all_to_all(values)),
    (&[], |values, _, _| {
        let counts = [0, 0, values.len()];
        Operation::all_to_all_varying(values, &counts)
    }),
];

fn ranks_that_differ(comm: &Communicator) -> Result<()> {
    for ((arguments, make), len) in itertools::iproduct!(COLLECTIVES, [3, 3_000]) {
        for &argument in arguments.iter().chain(&["element type", "call"]) {
            let own = || Block::from(vec![comm.rank() as u64; len]);
            let plus = || Reducer::new::<u64>(ops::Plus);
            let operation = || match spoil(comm, "", argument) {
                "length" => make(vec![0u64; len + 3].into(), 0, plus()),
                "`root`" => make(own(), 2, plus()),
                "`op`" => make(own(), 0, Reducer::new::<u64>(ops::Max)),
                "element type" => make(vec![0f64; len].into(), 0, Reducer::new::<f64>(ops::Plus)),
                "call" => Operation::barrier(),
                _ => make(own(), 0, plus()),
            };
            let phrases = [argument, "on rank 0 but", "on rank 1", "use the same on every rank"];
            let mut blocking = operation();
            assert_error(comm.perform(&mut blocking), Mismatch, &phrases);
            assert!(blocking.values_mut().bytes() == operation().values_mut().bytes());
            assert_error(comm.begin().any(operation())?.wait(), Mismatch, &phrases);
        }
    }
    let counts = spoil(comm, [1, 1, 1], [0, 2, 1]);
    assert_error(comm.reduce_scatter_varying(&[0; 3], &counts, ops::Plus), Mismatch, &["`counts`"]);
    Ok(())
}

fn a_root_out_of_range(comm: &Communicator) -> Result<()> {
    let rooted = COLLECTIVES.iter().filter(|(arguments, _)| arguments.contains(&"`root`"));
    for ((_, make), root) in itertools::iproduct!(rooted, [3, 1 << 32, usize::MAX]) {
        let mut operation =
            make(vec![0u8; 3].into(), spoil(comm, 0, root), Reducer::new::<u8>(ops::Max));
        let phrases = ["rank 1:", &format!("`root` is rank {root}"), "there are 3 ranks"];
        assert_error(comm.perform(&mut operation), InvalidArgument, &phrases);
    }
    Ok(())
}

fn parts_that_do_not_fit(comm: &Communicator) -> Result<()> {
    let (values, phrases) = ([0u8; 4], ["length 4", "3 ranks cannot share", "_varying`"]);
    assert_error(comm.scatter(&values, 1), InvalidArgument, &phrases);
    assert_error(comm.all_to_all(&values), InvalidArgument, &phrases);
    assert_error(comm.reduce_scatter(&values, ops::Max), InvalidArgument, &phrases);
    for bad in [&[2, 2][..], &[1, 1, 1], &[usize::MAX, 1, 4], &[]] {
        let (counts, phrases) =
            (spoil(comm, &[1, 1, 2][..], bad), ["rank 1:", "`counts`", "3 ranks"]);
        assert_error(comm.scatter_varying(&values, counts, 1), InvalidArgument, &phrases);
        assert_error(comm.all_to_all_varying(&values, counts), InvalidArgument, &phrases);
        let outcome = comm.reduce_scatter_varying(&values, counts, ops::Max);
        assert_error(outcome, InvalidArgument, &phrases);
    }
    assert_error(comm.split(spoil(comm, 0, 1 << 31), 0), InvalidArgument, &["rank 1:", "`color`"]);
    Ok(())
}

fn a_peer_out_of_range(comm: &Communicator) -> Result<()> {
    let [to, from] = [["`to` is rank 3"], ["`from` is rank 3"]];
    assert_error(comm.send(&[0u8], 3, 0), InvalidArgument, &to);
    assert_error(comm.begin().send_buffered(vec![0u8], 3, 0), InvalidArgument, &to);
    assert_error(comm.receive::<u8>(3, 0), InvalidArgument, &from);
    assert_error(comm.probe(3, 0), InvalidArgument, &from);
    assert_error(comm.send_receive(&[0u8], 0, 3, 0), InvalidArgument, &from);
    assert_error(comm.send(&[()], 0, 0), InvalidArgument, &["no size"]);
    assert_error(comm.all_gather_varying(&[(); 3]), InvalidArgument, &["no size"]);
    let outcome = comm.sparse_exchange([(spoil(comm, 0, 3), [0u8])]);
    assert_error(outcome, InvalidArgument, &["rank 1:", "a destination is rank 3"]);
    let outcome = comm.batch().send(&[0u8], spoil(comm, 0, 3), 7).sum(&mut 0).execute();
    assert_error(outcome, InvalidArgument, &["rank 1:", to[0]]);
    // The batches that were in order have sent their messages, and nothing else was sent.
    if comm.rank() == 0 {
        comm.receive::<u8>(0, 7).and(comm.receive::<u8>(2, 7))?;
    }
    assert_eq!(comm.try_probe(None, None)?, None);
    Ok(())
}

fn a_buffer_too_small_or_of_another_type(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in [1, 1_000, 20_000] {
        let (has, room) = (format!("has {len} values"), format!("room for {}", len - 1));
        let too_small = [&format!("from rank {before}"), &has, &room, "pass a longer one"];
        let other_type = [&format!("rank {before} sent u64"), "asks for f64", "use the same"];
        // This one is waiting when the message comes.
        let early = comm.begin().receive::<f64>(before, 0)?;
        comm.barrier()?;
        comm.send(&values_of(0, len), next, 0)?;
        assert_error(early.finish(), Mismatch, &other_type);
        assert_error(comm.receive::<f64>(None, None), Mismatch, &other_type);
        assert_error(comm.matched_probe(before, 0)?.receive::<f64>(), Mismatch, &other_type);

        let mut buffer = vec![7u64; len - 1];
        assert_error(comm.receive_into(&mut buffer, before, 0), InvalidArgument, &too_small);
        let outcome = comm.matched_probe(before, 0)?.receive_into(&mut buffer);
        assert_error(outcome, InvalidArgument, &too_small);
        let outcome = comm.batch().receive_into(&mut buffer, before, 0).execute();
        assert_error(outcome, InvalidArgument, &too_small);
        let bounded = Block::with_room(Element::of::<u64>(), len - 1)?;
        let outcome = comm.begin().any(Operation::receive(bounded, None, None))?.wait();
        assert_error(outcome, InvalidArgument, &too_small);
        assert!(buffer == vec![7; len - 1] && comm.receive::<u64>(before, 0)? == values_of(0, len));
    }
    Ok(())
}

fn a_failed_request_stays_failed(comm: &Communicator) -> Result<()> {
    let mut sum = comm.prepare().all_reduce(vec![1; spoil(comm, 1, 2)], ops::Plus)?;
    assert_error(sum.wait(), CallOrder, &["not been started"]);
    sum.start()?;
    comm.send(&[0u8], comm.rank(), 0)?;
    let mut requests = [sum, comm.begin().receive_into(vec![9], comm.rank(), 0)?];
    assert_error(ndhalo::wait_all(&mut requests), Mismatch, &["length"]);
    for (mut request, phrase) in requests.into_iter().zip(["length", "sent u8"]) {
        assert_error(request.test(), Mismatch, &[phrase]);
        assert_error(request.finish(), Mismatch, &[phrase]);
    }
    comm.receive::<u8>(comm.rank(), 0).map(drop)
}

fn an_op_that_communicates(comm: &Communicator) -> Result<()> {
    let within = comm.clone();
    let op = move |a: usize, b: usize| {
        assert_error(within.barrier(), CallOrder, &["op of a reduction cannot communicate"]);
        assert_error(within.send(&[a], 0, 0), CallOrder, &["cannot communicate"]);
        a + b
    };
    assert_eq!(comm.begin().all_reduce(vec![1], op)?.finish()?, [3]);
    Ok(())
}

fn a_batch_delivers_what_has_succeeded(comm: &Communicator) -> Result<()> {
    let (rank, mut all) = (comm.rank(), Vec::new());
    comm.send(&[0u8; 2], rank, 0)?;
    let outcome =
        comm.batch().receive_into(&mut [0u8], rank, 0).all_gather(&[rank], &mut all).execute();
    assert_error(outcome, InvalidArgument, &["room for 1"]);
    assert_eq!((all, comm.receive::<u8>(rank, 0)?), (vec![0, 1, 2], vec![0; 2]));

    // A synchronous send that nobody receives does not hold up a refused batch.
    let send = Operation::send_synchronous(vec![7u8], rank, 1);
    let mut batch = [send, Operation::broadcast(vec![0u8], rank)];
    assert_error(comm.perform_all(&mut batch), Mismatch, &["batch"]);
    assert_eq!(comm.receive::<u8>(rank, 1)?, [7]);
    Ok(())
}

fn batches_that_differ(comm: &Communicator) -> Result<()> {
    let (mut first, mut second, mut copy) = (1u64, 2u64, [comm.rank(); 100]);
    for mistake in 0..4 {
        let batch = comm.batch().sum(&mut first);
        let batch = match spoil(comm, None, Some(mistake)) {
            None => batch.sum(&mut second).broadcast(&mut copy, 0),
            Some(0) => batch.max(&mut second).broadcast(&mut copy, 0),
            Some(1) => batch.sum(&mut second).broadcast(&mut copy, 1),
            Some(2) => batch.sum(&mut second).broadcast(&mut copy[1..], 0),
            Some(_) => batch,
        };
        assert_error(batch.execute(), Mismatch, &["ranks 0 and 1", "the collectives of a batch"]);
        assert_eq!((first, second, copy), (1, 2, [comm.rank(); 100]));
    }
    Ok(())
}

fn mistaken_senders(comm: &Communicator) -> Result<()> {
    let (next, before) = neighbours(comm);
    for len in [1, 20_000] {
        let sent = || [(next, values_of(0, len))];
        for (senders, phrase) in [
            (&[][..], "rank 0 sends a list that is not expected"),
            (&[0, 2], "rank 2 does not send a list that is expected"),
            (&[0, 0], "rank 0 does not send"),
        ] {
            let outcome = comm.sparse_exchange_from(sent(), spoil(comm, &[before], senders));
            assert_error(outcome, Mismatch, &["rank 1:", phrase]);
        }
        for wrong in [len - 1, len + 1] {
            let mut buffer = vec![7; spoil(comm, len, wrong)];
            let outcome = comm.sparse_exchange_into(sent(), [(before, &mut buffer[..])]);
            let phrase = format!("rank 0 sends {len} values, but its buffer here has {wrong}");
            assert_error(outcome, Mismatch, &["rank 1:", &phrase]);
            assert!(buffer.iter().all(|&value| value == 7));
        }
        let outcome = match comm.rank() {
            1 => comm.sparse_exchange([(next, vec![0f64; len])]).map(drop),
            _ => comm.sparse_exchange(sent()).map(drop),
        };
        assert_error(outcome, Mismatch, &["u64 on rank 0 but f64 on rank 1"]);
        let outcome = match comm.rank() {
            1 => comm.sparse_exchange(sent()),
            _ => comm.sparse_exchange_from(sent(), &[before]),
        };
        assert_error(outcome, Mismatch, &["`sparse_exchange` on rank 1"]);
        // No list of those rounds turns up in this one.
        assert_eq!(comm.sparse_exchange([(next, [9u64])])?, [(before, vec![9])]);
    }
    Ok(())
}

fn a_place_too_small(comm: &Communicator) -> Result<()> {
    let (next, _) = neighbours(comm);
    for len in [1, 20_000] {
        let mut memory = vec![0; spoil(comm, len, len - 1)];
        let mut place = Some(&mut memory[..]);
        let sent = [(next, values_of(0, len))];
        let outcome =
            comm.sparse_exchange_with(sent, Senders::Unknown, |_, _| place.take().unwrap());
        match comm.rank() {
            1 => assert_error(
                outcome,
                InvalidArgument,
                &["rank 1: in a sparse exchange", "from rank 0"],
            ),
            _ => assert!(outcome.is_ok() && memory == values_of(0, len)),
        }
    }
    Ok(())
}

fn a_missing_or_binary_file(comm: &Communicator) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("input.txt");
    assert_error(comm.read_file(&path), System, &["rank 0:", "cannot read", "input.txt"]);
    assert_error(comm.read_text(folder.path()), System, &["rank 0:", "cannot read"]);
    std::fs::write(&path, [0xff])?;
    assert_error(comm.read_text(&path), InvalidArgument, &["input.txt is not text", "`read_file`"]);
    Ok(())
}
