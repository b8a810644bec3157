#!/bin/sh
# Prepares a corpus on Google Cloud Dataflow. It has not been run there.
#   PROJECT=id REGION=name IMAGE=name train/launch/dataflow.sh gs://bucket/text gs://bucket/corpus [more options of prepare]
# Here and in IMAGE, which is built on Beam's Python 3.11 image, run: pip install '.[beam,gcs]' 'apache-beam[gcp]'
# Set FSSPEC_GCS_TOKEN=cloud in IMAGE, so that workers use their service account.
set -eu
corpus=${1:?give a corpus} out=${2:?give a place for the result}
shift 2

exec xlnet-ernie prepare "$corpus" --out "$out" "$@" --beam "--runner=DataflowRunner --project=${PROJECT:?}
    --region=${REGION:?} --temp_location=${out%/}-dataflow --sdk_container_image=${IMAGE:?} --sdk_location=container
    --max_num_workers=${WORKERS:-32}"
