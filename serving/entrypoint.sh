#!/bin/sh
# exec, so that the server itself receives SIGTERM. The container's arguments come last, and so they win.
exec xlnet-ernie serve --host=0.0.0.0 --port=8500 --rest_api_port=8501 --health-port="$SERVER_HEALTH_PORT" \
    --model_name="$MODEL_NAME" --model_base_path="$MODEL_BASE_PATH/$MODEL_NAME" "$@"
