#!/usr/bin/env bash
# Runs a command on GKE's GPU nodes, as an indexed Job with one process in each pod. When a pod is
# pre-empted, all save and exit, and the Job starts them again.
#
#   launch/gke.sh --image=IMAGE [--name=wmdistill] [--nodes=1] [--gpus=8] [--account=default]
#                 [--accelerator=nvidia-h100-80gb] [--print] -- train --workdir=gs://...
#
# The image needs `pip install '.[cuda]'`, and the service account access to the buckets.

set -euo pipefail
declare -A option=([image]='' [name]=wmdistill [nodes]=1 [gpus]=8 [account]=default
  [accelerator]=nvidia-h100-80gb)
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
read_arguments "$@"
require '[1-9][0-9]*' nodes gpus
require '[a-z]([a-z0-9-]*[a-z0-9])?' name account accelerator
require '[A-Za-z0-9][A-Za-z0-9_./:@-]*' image

name=${option[name]} arguments=''
for argument in "${job[@]}"; do
  [[ $argument != *$'\n'* ]] || fail "an argument has a line break"
  argument=${argument//\'/\'\'} # For YAML,
  argument=${argument//\$/\$\$} # and for Kubernetes, which expands variables.
  arguments+=$'\n'"            - '$argument'"
done

submit "apiVersion: v1
kind: Service
metadata:
  name: '$name'
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: '$name'
---
apiVersion: batch/v1
kind: Job
metadata:
  name: '$name'
spec:
  completionMode: Indexed
  completions: ${option[nodes]}
  parallelism: ${option[nodes]}
  backoffLimit: $((4 * option[nodes]))
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: 'True'
      - action: Ignore # Saved, after a SIGTERM to any of the pods.
        onExitCodes:
          operator: In
          values: [143]
  template:
    spec:
      subdomain: '$name'
      serviceAccountName: '${option[account]}'
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      nodeSelector:
        cloud.google.com/gke-accelerator: '${option[accelerator]}'
      volumes:
        - name: shared-memory
          emptyDir:
            medium: Memory
      containers:
        - name: wmdistill
          image: '${option[image]}'
          command: [python3, -m, wmdistill]
          args:$arguments
            - '--coordinator=$name-0.$name:29500'
            - '--processes=${option[nodes]}'
            - '--process=\$(PROCESS)'
          env:
            - name: PROCESS
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          volumeMounts:
            - name: shared-memory
              mountPath: /dev/shm
          resources:
            limits:
              nvidia.com/gpu: ${option[gpus]}" kubectl apply --filename=-
