# Serves the versions in $MODEL_BASE_PATH/$MODEL_NAME, with the ports and variables of tensorflow/serving:
#   docker build -t xlnet-ernie .
#   docker run --rm -p 127.0.0.1:8500:8500 -v "$PWD/models/sentiment:/models/model:ro" xlnet-ernie
# The target `stock` copies the same folder onto tensorflow/serving itself:
#   docker build --target stock --build-context model=models/sentiment -t sentiment .

# Any glibc image whose python3 is 3.11 or later, has venv, and is supported by TensorFlow.
ARG BASE_IMAGE=python:3.11-slim-bookworm
ARG STOCK_IMAGE=tensorflow/serving:2.20.0

# Replaced by --build-context. Without this stage, a forgotten option would pull an image named "model".
FROM scratch AS model

FROM ${STOCK_IMAGE} AS stock
ARG MODEL_NAME=model
ENV MODEL_BASE_PATH=/models \
    MODEL_NAME=${MODEL_NAME}
COPY --from=model / /models/${MODEL_NAME}/
RUN ls "/models/${MODEL_NAME}"/[0-9]*/saved_model.pb \
    || { echo "No version to serve: pass --build-context model=DIR, the folder that export wrote to." >&2; exit 1; }

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY serving/requirements.txt ./
# TensorFlow's C++ headers and libclang are for compiling against it.
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --requirement requirements.txt \
    && /opt/venv/bin/pip uninstall --yes libclang \
    && rm -r /opt/venv/lib/python3*/site-packages/tensorflow/include
COPY README.md pyproject.toml setup.cfg ./
COPY xlnet_ernie ./xlnet_ernie
COPY serving/entrypoint.sh serving/healthcheck.py /opt/serving/
# A checkout made under a strict umask is readable only by its owner.
RUN chmod -R a+rX /source /opt/serving \
    && /opt/venv/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE_IMAGE} AS serve
RUN useradd --uid 10001 --no-log-init --no-create-home server && mkdir /models
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/serving /opt/serving
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/tmp \
    MODEL_BASE_PATH=/models \
    MODEL_NAME=model \
    SERVER_HEALTH_PORT=8502
USER 10001
EXPOSE 8500 8501
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s CMD ["python", "/opt/serving/healthcheck.py"]
ENTRYPOINT ["sh", "/opt/serving/entrypoint.sh"]
