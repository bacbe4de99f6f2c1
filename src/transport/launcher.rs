//! Recognises an MPI launcher from the environment.

/// Evidence that a launcher started this process.
#[derive(Debug, PartialEq, Eq)]
pub struct Launch {
    /// The variable that gave it away.
    pub variable: &'static str,
    /// A lower bound on the number of processes started.
    pub processes: usize,
}

/// Variables that hold the number of processes, from the most specific launcher down: `mpirun`
/// inside a Slurm job sees Slurm's too.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"];

/// Set by `srun` alone. A batch shell has `SLURM_NTASKS`, but is a single process.
const SLURM_STEP_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// Variables that hold only this process's rank.
const RANKS: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "PALS_RANKID", "ALPS_APP_PE"];

impl Launch {
    /// Looks at this process's environment.
    pub fn detect() -> Option<Self> {
        Self::detect_in(|variable| std::env::var(variable).ok()?.parse().ok())
    }

    fn detect_in(number: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let from_size = |variable| Some(Self { variable, processes: number(variable)? });
        let from_rank =
            |variable| Some(Self { variable, processes: number(variable)?.saturating_add(1) });
        if let Some(launch) = SIZES.into_iter().find_map(from_size) {
            return Some(launch);
        }
        match from_size(SLURM_STEP_SIZE) {
            // A step of one task is an interactive shell as often as a program.
            Some(step) => (step.processes > 1).then_some(step),
            None => RANKS.into_iter().find_map(from_rank),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn processes(environment: &[(&str, usize)]) -> Option<usize> {
        let lookup = |name: &str| environment.iter().find(|(key, _)| *key == name).map(|e| e.1);
        Launch::detect_in(lookup).map(|launch| launch.processes)
    }

    #[test]
    fn a_batch_or_interactive_shell_is_no_launch() {
        assert_eq!(processes(&[("SLURM_NTASKS", 64), ("SLURM_PROCID", 0)]), None);
        assert_eq!(processes(&[("SLURM_STEP_NUM_TASKS", 1), ("PMIX_RANK", 0)]), None);
    }

    #[test]
    fn the_innermost_launcher_counts() {
        assert_eq!(processes(&[("SLURM_STEP_NUM_TASKS", 2), ("OMPI_COMM_WORLD_SIZE", 8)]), Some(8));
        assert_eq!(processes(&[("SLURM_STEP_NUM_TASKS", 4), ("PMIX_RANK", 0)]), Some(4));
        assert_eq!(processes(&[("PALS_RANKID", 2)]), Some(3));
    }
}
