# Serves models/sentiment, from the repository's root:
#   MODEL_NAME=sentiment docker compose -f serving/compose.yaml up --build
# MODELS is the folder that holds the model's folder.
services:
  server:
    build: ..
    image: xlnet-ernie
    environment:
      MODEL_NAME: ${MODEL_NAME:-model}
    volumes:
      - ${MODELS:-../models}:/models:ro
    ports:
      # The server has no authentication, so only this machine may reach it.
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 35s
    restart: unless-stopped
