#!/usr/bin/env bash
# Submits a command to Slurm, as one process for each GPU. The job saves and requeues itself when it
# is pre-empted or nears its time limit.
#
#   launch/slurm.sh [--nodes=1] [--tasks=8] [--gpus=8] [--cpus=8] [--time=24:00:00] [--partition=P]
#                   [--print] -- train --experiment=...
#
# --tasks and --gpus are for each node, --cpus for each task. PYTHON names the interpreter.

set -euo pipefail
declare -A option=([nodes]=1 [tasks]=8 [gpus]=8 [cpus]=8 [time]=24:00:00 [partition]='')
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
read_arguments "$@"
require '[1-9][0-9]*' nodes tasks cpus
require '0|[1-9][0-9]*' gpus
require '[0-9:-]+' time
require '[A-Za-z0-9_,.-]*' partition

# With no --open-mode, a requeued job would overwrite its log.
settings=(--job-name=wmdistill --requeue --open-mode=append --signal=B:USR1@90
  "--nodes=${option[nodes]}" "--ntasks-per-node=${option[tasks]}"
  "--cpus-per-task=${option[cpus]}" "--time=${option[time]}")
((option[gpus] == 0)) || settings+=("--gpus-per-node=${option[gpus]}")
[[ -z ${option[partition]} ]] || settings+=("--partition=${option[partition]}")

submit "#!/bin/bash
$(printf '#SBATCH %s\n' "${settings[@]}")
set -u
# Slurm requeues a pre-empted job by itself, and not one that runs out of time.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM \"\$SLURM_JOB_ID\"' USR1
trap : TERM
srun --cpus-per-task=${option[cpus]} $(quoted "${PYTHON:-python3}" -m wmdistill "${job[@]}") --distributed &
step=\$!
while wait \"\$step\"; status=\$?; kill -0 \"\$step\" 2>/dev/null; do :; done
if \$out_of_time && ((status != 0)); then
  scontrol requeue \"\$SLURM_JOB_ID\"
fi
exit \"\$status\"" sbatch
