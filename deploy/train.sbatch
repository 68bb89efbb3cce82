#!/usr/bin/env bash
#SBATCH --job-name=gradwire
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1G
#SBATCH --time=00:30:00
#SBATCH --requeue
#
# sbatch deploy/train.sbatch [FLAGS OF gradwire train]
#
# Every node must see the folder that you submit from. GRADWIRE names the command if it is not on
# the PATH. A job that is requeued goes on from its checkpoint.
set -euo pipefail

gradwire=${GRADWIRE:-gradwire}
unset GRADWIRE

# srun hands the environment to its tasks, so the secret is in no file and no command line.
GRADWIRE_SECRET=$("$gradwire" keygen --secret)
export GRADWIRE_SECRET
export GRADWIRE_THREADS=${SLURM_CPUS_PER_TASK:-1} OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit \
  "$gradwire" train --checkpoint "checkpoint-$SLURM_JOB_ID" "$@"
