#!/bin/sh
# Pre-trains on a TPU VM's own chips. It has not been run on a TPU.
#   train/launch/tpu-vm.sh CORPUS OUT [more options of pretrain]
# docs/distributed.md says how to install TensorFlow's TPU build. OUT must outlive the VM, as gs://bucket/run
# does. After a pre-emption, the same command resumes.
set -eu
corpus=${1:?give a corpus} out=${2:?give a folder for the run}
shift 2

# The recipe's batch is 2,048 rows, so each of 8 cores reads 8 at a time. For less memory, raise --accumulate.
exec xlnet-ernie pretrain "$corpus" --out "$out" --recipe "$(dirname "$0")/../xlnet-base.yaml" \
    --tpu local --precision mixed_bfloat16 --accumulate 32 "$@"
