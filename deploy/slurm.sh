#!/bin/bash
# One experiment on a Slurm allocation, as a Ray cluster of its own. It requeues itself before the
# time limit or after losing its head, and each start resumes.
#
#   . .venv/bin/activate
#   sbatch --nodes=2 --gpus-per-node=1 deploy/slurm.sh study.yaml --store /shared/runs
#
#SBATCH --job-name=pbrl
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -eu
most_requeues=100

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
RAY_ADDRESS=$(hostname --ip-address | cut -d' ' -f1):$((20000 + SLURM_JOB_ID % 10000))
export RAY_AUTH_TOKEN RAY_ADDRESS

# This script runs on the first node, which is the head. Slurm ends all of it with the job.
scratch=$(mktemp -d /tmp/pbrl-XXXXXX)
echo '{}' >"$scratch/ray_bootstrap_config.yaml" # Without it in its home, Ray probes for a cloud.
node=(ray start --block "--num-cpus=$SLURM_CPUS_PER_TASK" --object-store-memory=500000000
    --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0)
env "PBRL_USER_HOME=$HOME" "HOME=$scratch" "${node[@]}" --head --include-dashboard=false \
    "--node-ip-address=${RAY_ADDRESS%:*}" "--port=${RAY_ADDRESS#*:}" "--temp-dir=$scratch" >&2 &
head=$!
trap 'kill "$head" 2>/dev/null || true' EXIT
until [ -s "$scratch/ray_current_cluster" ]; do
    kill -0 "$head"
    sleep 1
done
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --no-kill "--nodes=$others" "--ntasks=$others" "--exclude=$SLURMD_NODENAME" \
        "--cpus-per-task=$SLURM_CPUS_PER_TASK" "${node[@]}" "--address=$RAY_ADDRESS" >&2 &
fi

# A wait for people gives the allocation back. Submit again when the votes are in.
pbrl run "$@" --executor=cluster --no-wait &
coordinator=$!
trap 'kill "$coordinator"; wait "$coordinator" || true' USR1 # The time limit is near.
code=0
wait "$coordinator" || code=$?

# Above 128 is a signal. A failed run (1) and bad input (2) would only happen again.
if { [ "$code" -gt 128 ] || ! kill -0 "$head"; } && [ "${SLURM_RESTART_COUNT:-0}" -lt $most_requeues ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
