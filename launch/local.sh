#!/usr/bin/env bash
# Runs a command as several processes on this machine, which share its CPU cores, or its GPUs.
#
#   launch/local.sh [--processes=2] [--gpus=0] [--port=29500] [--print] -- train --experiment=...
#
# --gpus is for each process. PYTHON names the interpreter that has wmdistill.

set -euo pipefail
declare -A option=([processes]=2 [gpus]=0 [port]=29500)
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
read_arguments "$@"
require '[1-9][0-9]*' processes port
require '0|[1-9][0-9]*' gpus

count=${option[processes]} gpus=${option[gpus]} children=()
# An ignored signal would be ignored in the children too, so Ctrl-C is passed on as SIGTERM.
trap 'kill -TERM "${children[@]}" 2>/dev/null || true' INT TERM
for ((process = 0; process < count; process++)); do
  cores=$(($(nproc) / count))
  devices=(JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=${JAX_NUM_CPU_DEVICES:-$((cores ? cores : 1))}")
  if ((gpus)); then
    devices=("JAX_LOCAL_DEVICE_IDS=$(seq -s, $((process * gpus)) $((process * gpus + gpus - 1)))")
  fi
  line=(env "${devices[@]}" "${PYTHON:-python3}" -m wmdistill "${job[@]}"
    "--coordinator=localhost:${option[port]}" "--processes=$count" "--process=$process")
  if $print; then
    quoted "${line[@]}"
  else
    "${line[@]}" &
    children+=($!)
  fi
done

worst=0
for child in "${children[@]}"; do
  # A signal cuts `wait` short, while the child is still saving.
  while status=0; wait "$child" || status=$?; kill -0 "$child" 2>/dev/null; do :; done
  worst=$((worst ? worst : status))
done
exit "$worst"
