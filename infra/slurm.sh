#!/usr/bin/env bash
# One study on one node, with a private Ray and a folder store. With clipskew on the PATH:
#   CLIPSKEW_STORE=/shared/clipskew sbatch --gpus=4 infra/slurm.sh promptcraft_grid [KEY=VALUE ...]
#SBATCH --job-name=clipskew
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${CLIPSKEW_STORE:?set it to a folder that outlives the job}"
most_requeues=20

# Not every site confines a job, and Ray can't see a job's own cgroup. So Ray is told its share.
# A fifth of the memory is left for the driver and Ray itself. `--mem=0` means the whole node.
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
memory=
if ((megabytes)); then memory=", \"memory\": $((megabytes * 1048576 * 4 / 5))"; fi
export RAY_OVERRIDE_RESOURCES="{\"CPU\": $SLURM_CPUS_ON_NODE$memory}"
export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-}  # unset, it would mean every GPU

# A Ray that shares nothing with other jobs. Its sockets need a short path on a local disk.
RAY_TMPDIR=$(mktemp -d /tmp/ray.XXXXXX)
trap 'rm -rf "$RAY_TMPDIR"' EXIT
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_TMPDIR RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=local
export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1}  # missing weights fail at once, and don't hang

# Not under srun, so that a signal reaches the driver before its workers.
clipskew run "$@" &
run=$!

# USR1 warns of the time limit. TERM is scancel, which must stay cancelled, or a preemption, which
# Slurm requeues by itself.
out_of_time=false
trap 'out_of_time=true; kill -TERM "$run" || true' USR1
trap 'out_of_time=false; kill -TERM "$run" || true' TERM

# A trap ends `wait` early, while the run is still storing its work.
while kill -0 "$run" 2>/dev/null; do wait "$run" || true; done
status=0
wait "$run" || status=$?

if $out_of_time && ((status != 0 && ${SLURM_RESTART_COUNT:-0} < most_requeues)); then
  job=$SLURM_JOB_ID
  # One task of an array has the array's own id, which would requeue them all.
  if [[ ${SLURM_ARRAY_JOB_ID-} ]]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
  trap '' TERM  # a requeue signals this shell
  scontrol requeue "$job"
fi
exit "$status"
