#!/bin/sh
# Prepares a corpus on a Flink cluster. It has not been run on one.
#   FLINK=host:8081 IMAGE=name train/launch/flink.sh s3://bucket/text s3://bucket/corpus [more options of prepare]
# IMAGE is Beam's Python 3.11 image, in which `pip install '.[beam,s3]'` was run. Its workers need the store's
# credentials. This machine needs Java, for the job server that Beam downloads.
set -eu
corpus=${1:?give a corpus} out=${2:?give a place for the result}
shift 2

exec xlnet-ernie prepare "$corpus" --out "$out" "$@" --beam "--runner=FlinkRunner --flink_master=${FLINK:?}
    --environment_type=DOCKER --environment_config=${IMAGE:?} --parallelism=${WORKERS:-32}"
