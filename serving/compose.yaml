# Serves models/sentiment, from the repository's root:
#   MODEL_NAME=sentiment docker compose -f serving/compose.yaml up --build
# MODELS is the folder that holds the model's folder: an absolute path, or one relative to this file.
services:
  server:
    build: ..
    image: xlnet-ernie
    # For several models, or versions under labels:
    # command: [--model_config_file=/configs/models.config]
    environment:
      MODEL_NAME: ${MODEL_NAME:-model}
      XLNET_ERNIE_API_KEY: # passed on if it is set
    volumes:
      - type: bind
        source: ${MODELS:-../models}
        target: /models
        read_only: true
      - ./configs:/configs:ro
      - /tmp # on disk, since the server leaves a copy of the weights there
    ports:
      # Without an API key or mutual TLS anyone who reaches the server may use it, so only this machine does.
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # longer than --drain-seconds
    restart: unless-stopped
