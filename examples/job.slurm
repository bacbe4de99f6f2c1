#!/bin/bash
# usage: sbatch --nodes=N job.slurm PROGRAM [ARGUMENT...]
#SBATCH --exclusive
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00

# Longer than any healthy wait, such as for a rank that writes output.
export NDHALO_TIMEOUT=600

# Some releases of Slurm do not pass --cpus-per-task on to srun.
ranks_per_node=$((SLURM_CPUS_ON_NODE / SLURM_CPUS_PER_TASK))
srun --ntasks-per-node="$ranks_per_node" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    --cpu-bind=threads --kill-on-bad-exit "$@"
