# Copies a folder of versions onto tensorflow/serving itself. That folder is the build's context:
#   docker build -f serving/stock.Dockerfile --build-arg MODEL_NAME=sentiment -t sentiment models/sentiment

ARG STOCK_IMAGE=tensorflow/serving:2.20.0
ARG MODEL_NAME=model
# Under podman and buildah, the image's own MODEL_NAME would hide an argument of that name.
ARG SERVED_NAME=${MODEL_NAME}

FROM ${STOCK_IMAGE}
ARG SERVED_NAME
ENV MODEL_BASE_PATH=/models \
    MODEL_NAME=${SERVED_NAME}
COPY . /models/${SERVED_NAME}/
RUN ls "/models/${SERVED_NAME}"/[0-9]*/saved_model.pb \
    || { echo "No version to serve: build from the folder that export wrote to." >&2; exit 1; }
