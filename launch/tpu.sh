#!/usr/bin/env bash
# Runs a command on every worker of an existing Cloud TPU VM. After a pre-emption, make the VM again
# and repeat the command.
#
#   launch/tpu.sh --name=VM --zone=ZONE [--project=P] [--print] -- train --workdir=gs://...
#
# Each worker needs `pip install '.[tpu]'`. PYTHON names the workers' interpreter.

set -euo pipefail
declare -A option=([name]='' [zone]='' [project]='')
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
read_arguments "$@"
require '[a-z][a-z0-9-]*' name zone
require '[a-z0-9.:-]*' project

line=(gcloud compute tpus tpu-vm ssh "${option[name]}" "--zone=${option[zone]}" --worker=all
  "--command=$(quoted "${PYTHON:-python3}" -m wmdistill "${job[@]}" --distributed)")
[[ -z ${option[project]} ]] || line+=("--project=${option[project]}")
if $print; then
  quoted "${line[@]}"
else
  exec "${line[@]}"
fi
