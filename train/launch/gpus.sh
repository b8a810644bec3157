#!/bin/sh
# Pre-trains on every GPU of this host, after `pip install '.[gpu]'`. It has not been run on a GPU.
#   train/launch/gpus.sh CORPUS OUT [more options of pretrain]
# CUDA_VISIBLE_DEVICES picks some of the GPUs. The same command again resumes.
set -eu
corpus=${1:?give a corpus} out=${2:?give a folder for the run}
shift 2

# The recipe's batch is 2,048 rows, so each of 8 GPUs reads 8 at a time. For less memory, raise --accumulate.
exec xlnet-ernie pretrain "$corpus" --out "$out" --recipe "$(dirname "$0")/../xlnet-base.yaml" \
    --precision mixed_float16 --accumulate 32 "$@"
