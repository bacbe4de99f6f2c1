//! One process of a job with spares, from meeting the others to the agreed end.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::relay::{Duty, Relay, Start, Tenure};
use super::time_loop::Bookmark;
use super::words::Reader;
use super::{Log, Loop, Main, Recovery};
use crate::comm::{PATIENCE, STALL, print_whole};
use crate::error::{ensure, error};
use crate::transport::shared::{Commons, CommonsId};
use crate::transport::{Collective, Split, Team, Transport, thread_job};
use crate::{Communicator, Error, Result, Settings};

/// A process with nothing to do looks this often; and more often while a recovery is under way.
const NAP: Duration = Duration::from_millis(5);
const SHORT_NAP: Duration = Duration::from_micros(50);

/// What each process tells all at the start.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    node: usize,
    options: u64,
    /// Memory of its own, by which the others on its node see if they can map its log.
    sample: CommonsId,
}

pub(super) fn serve(
    options: &Recovery,
    transport: Arc<dyn Transport>,
    mut team: Box<dyn Team>,
    main: Main<'_>,
) -> Result<Option<usize>> {
    let began = Instant::now();
    let met = meet_the_others(options, &*transport, &mut *team);
    team.release();
    let (settings, nodes, near) = met.or_else(|error| {
        while !transport.wind_down()? {
            abort_if_lost(&*transport, began);
            std::thread::yield_now();
        }
        Err(error)
    })?;
    // A process that a program's own hook takes down counts as lost, or the others would wait for it.
    let _guard = scopeguard::guard_on_unwind(&transport, |transport| transport.die());
    let relay = Relay::new(options, transport.clone(), nodes, near);
    let (mut ran, mut pace) = (None, Pace::new(&settings));
    let outcome = loop {
        match relay.attend(ran) {
            (Duty::End(outcome), _) => break outcome,
            (Duty::Wait, is_busy) => pace.rest(is_busy).unwrap_or_else(|error| relay.fail(error)),
            (Duty::Run(generation), _) => {
                let tenure = Tenure::new(&relay, generation);
                relay.finish(generation, live(options, &settings, &tenure, None, main));
                (ran, pace) = (Some(generation), Pace::new(&settings));
            }
        }
    };
    let ended = Instant::now();
    // Another process may still need an answer, if the leader has died meanwhile.
    while !relay.is_dead() && !transport.meet()? {
        relay.attend(ran);
        if let Err(error) = &outcome
            && !transport.in_process()
            && ended.elapsed() > PATIENCE
        {
            print_whole(format!("ndhalo: aborting the job, whose ranks do not all stop: {error}"));
            transport.abort();
        }
        std::thread::sleep(SHORT_NAP);
    }
    relay.tell_of_late_losses();
    outcome.map(|()| relay.rank())
}

/// How a process waits outside `main`.
struct Pace<'a> {
    settings: &'a Settings,
    busy_at: Instant,
    checked_at: Instant,
}

impl<'a> Pace<'a> {
    fn new(settings: &'a Settings) -> Self {
        Self { settings, busy_at: Instant::now(), checked_at: Instant::now() }
    }

    /// Fails if the program interrupts the wait.
    fn rest(&mut self, is_busy: bool) -> Result<()> {
        if is_busy {
            self.busy_at = Instant::now();
        }
        std::thread::sleep(if self.busy_at.elapsed() < NAP { SHORT_NAP } else { NAP });
        let check = self.settings.interrupt.as_ref().filter(|_| self.checked_at.elapsed() > STALL);
        check.map_or(Ok(()), |check| {
            self.checked_at = Instant::now();
            check.0()
        })
    }
}

/// The settings, each process's node, and the others whose logs this one can map. Collective.
fn meet_the_others(
    options: &Recovery,
    transport: &dyn Transport,
    team: &mut dyn Team,
) -> Result<(Settings, Vec<usize>, Vec<usize>)> {
    transport.lost().map_err(|error| error.within("the job cannot have spares"))?;
    let (size, spares, settings) = (transport.size(), options.spares, options.own_settings());
    let (mut neighbours, here) = team.split(Split::Node)?;
    neighbours.release();
    let is_wanted = settings.as_ref().is_ok_and(|settings| settings.shared_memory);
    let sample = is_wanted.then(|| Commons::create(1).ok()).flatten();
    let own = Introduction {
        node: here[0],
        options: options.digest(),
        sample: sample.as_ref().map_or(CommonsId::zeroed(), |sample| sample.1),
    };
    let all = all_gather(transport, team, own);
    let can_map = here.iter().all(|&process| Commons::open(all[process].sample).is_ok());
    let settings = settings.and_then(|settings| options.check().and(check_settings(settings)));
    let answers = all_gather(transport, team, [can_map, settings.is_ok()].map(u8::from));
    let settings = settings?;
    if let Some(process) = answers.iter().position(|&[_, is_content]| is_content == 0) {
        return Err(error!(InvalidArgument, "process {process} has refused its settings"));
    }
    ensure!(
        all.iter().map(|other| other.options).all_equal(),
        Mismatch,
        "the processes differ in the options of their recovery; pass the same on every one"
    );
    ensure!(
        (1..size).contains(&spares),
        InvalidArgument,
        "`spares` is {spares}, and the job has {size} processes; start one for each rank, and one \
         for each of at least one spare"
    );
    let shares = here.iter().all(|&process| answers[process][0] != 0);
    let near = here.into_iter().filter(|&process| shares && process != transport.rank());
    Ok((settings, all.iter().map(|other| other.node).collect(), near.sorted().collect()))
}

fn check_settings(settings: Settings) -> Result<Settings> {
    ensure!(
        settings.profile.is_none(),
        InvalidArgument,
        "a profile's clocks would differ in a replay; unset NDHALO_PROFILE, or use no spares"
    );
    Ok(settings)
}

/// A loss this early is not survived.
fn all_gather<T: Pod>(transport: &dyn Transport, team: &mut dyn Team, own: T) -> Vec<T> {
    let mut all = vec![T::zeroed(); transport.size()];
    let (data, into) = (bytemuck::bytes_of(&own), all.as_mut_ptr().cast());
    let began = Instant::now();
    let mut gather = || {
        // SAFETY: both outlive the collective, or else the process ends. All give as many bytes.
        unsafe { team.start(Collective::Gather { data, into, root: None }) }?;
        while !team.test()? {
            abort_if_lost(transport, began);
            std::thread::yield_now();
        }
        Result::<()>::Ok(())
    };
    if let Err(error) = gather() {
        abort_early(transport, &error);
    }
    all
}

/// Ends a wait for the dead, before the relay has started.
fn abort_if_lost(transport: &dyn Transport, since: Instant) {
    if since.elapsed() > PATIENCE
        && let Ok(lost) = transport.lost()
        && !lost.is_empty()
    {
        abort_early(transport, &error!(RankLost, "processes {lost:?} are lost"));
    }
}

fn abort_early(transport: &dyn Transport, error: &Error) -> ! {
    print_whole(format!("ndhalo: aborting a job that has not started: {error}"));
    transport.abort()
}

/// Runs `main` once, on a runtime of its own. A replay from logs stops at `last_step`.
fn live(
    options: &Recovery,
    settings: &Settings,
    tenure: &Tenure,
    last_step: Option<usize>,
    main: Main<'_>,
) -> Result<()> {
    // All traffic must pass through the relay.
    let mut settings = Settings { shared_memory: false, ..settings.clone() };
    settings.observe_with(Arc::new(tenure.clone()));
    let mut core = tenure.core()?;
    if let Start::Replay(checkpoint) = core.life().start {
        let bookmark = Bookmark::read(&mut Reader(&core.snapshot(checkpoint)))?;
        settings.pool_threads = NonZeroUsize::new(bookmark.pool_threads);
    }
    drop(core);
    let (transport, team) = tenure.ends()?;
    let comm = Communicator::unsettled(transport, team, settings);
    comm.runtime().keep_with(Arc::new(tenure.clone()));
    let _guard = scopeguard::guard(comm.runtime(), |runtime| runtime.abandon());
    let mut run = || {
        comm.settle()?;
        tenure.core()?.life().is_settled = true;
        // A sparse exchange counts on its letters being in once its vote has ended.
        comm.check()?;
        let mut time = Loop::new(&comm, options, Some(tenure.clone()));
        time.last_step = last_step;
        main(&comm, time)?;
        if last_step.is_some() {
            return Ok(());
        }
        comm.runtime().linger()?;
        tenure.core()?.life().check_repaid(u64::MAX)
    };
    run().map_err(|error| error.on_rank(comm.rank()))
}

pub(super) fn replay(options: &Recovery, logs: &[Log], rank: usize, main: Main<'_>) -> Result<()> {
    options.check()?;
    let (own, others): (Vec<_>, Vec<_>) = logs.iter().partition(|log| log.rank == rank);
    let Some(&own) = own.first() else {
        return Err(error!(InvalidArgument, "`logs` has none of rank {rank}; pass every rank's"));
    };
    ensure!(
        logs.iter().map(|log| log.rank).sorted().eq(0..own.nodes.len())
            && logs.iter().map(|log| (&log.nodes, log.era, log.step)).all_equal(),
        InvalidArgument,
        "`logs` are not those that the {} ranks took at one step; pass one of each",
        own.nodes.len()
    );
    ensure!(
        logs.iter().all(|log| log.is_whole),
        InvalidArgument,
        "`logs` are not whole: they passed their limit, or the ranks did what no replay can repeat"
    );
    let (transport, _) = thread_job(1)?.swap_remove(0);
    let relay = Relay::alone(options, transport.into(), own, &others)?;
    let settings = check_settings(options.own_settings()?)?;
    live(options, &settings, &Tenure::new(&relay, 0), Some(own.step), main)
}
