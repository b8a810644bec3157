#!/bin/sh
# exec, so that the server itself receives SIGTERM. The container's arguments come last, and so they win.
exec xlnet-ernie serve "$MODEL_BASE_PATH/$MODEL_NAME" --name "$MODEL_NAME" \
    --host 0.0.0.0 --port 8500 --rest-port 8501 "$@"
