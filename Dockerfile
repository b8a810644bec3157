# Serves the versions in $MODEL_BASE_PATH/$MODEL_NAME, with the ports and variables of tensorflow/serving:
#   docker build -t xlnet-ernie .
#   docker run --rm -p 127.0.0.1:8500:8500 -v "$PWD/models/sentiment:/models/model:ro" xlnet-ernie

# Any glibc image whose python3 is 3.11 or later, has venv, and is supported by TensorFlow.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY serving/requirements.txt ./
# On x86, TensorFlow's usual build holds CUDA kernels. Its C++ headers and libclang are for compiling against it.
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --no-compile --requirement requirements.txt \
    && if [ "$(uname -m)" = x86_64 ]; then \
        version=$(/opt/venv/bin/python -c 'import importlib.metadata as m; print(m.version("tensorflow"))') \
        && /opt/venv/bin/pip uninstall --yes tensorflow \
        && /opt/venv/bin/pip install --no-cache-dir --no-compile --no-deps "tensorflow-cpu==$version"; \
    fi \
    && /opt/venv/bin/pip uninstall --yes libclang \
    && rm -r /opt/venv/lib/python3*/site-packages/tensorflow/include \
    && /opt/venv/bin/python -m compileall -q -j 0 /opt/venv/lib
# Much of TensorFlow's library is a table of symbols that only a debugger reads.
# hadolint ignore=DL3008,DL3009
RUN if command -v apt-get; then \
        apt-get update && apt-get install --yes --no-install-recommends binutils \
        && strip --strip-unneeded /opt/venv/lib/python3*/site-packages/tensorflow/libtensorflow_*.so.2; \
    fi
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
