# From the repository's root:
#   docker build -f docker/Dockerfile -t study .                          head, workers, submitter
#   docker build -f docker/Dockerfile -t study --build-arg DEVICE=cpu .   the same without CUDA
#   docker build -f docker/Dockerfile -t study-mlflow --target mlflow .   the MLflow server

# Any Debian with Python 3.11, its headers and venv. torch's wheels bring their own CUDA libraries.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS common
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/home/study \
    PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
# KubeRay may start a login shell, which resets PATH. Without the bootstrap file, Ray would ask
# the cloud metadata addresses where it runs.
RUN python3 -m venv /opt/venv \
    && echo "PATH=/opt/venv/bin:\$PATH" > /etc/profile.d/venv.sh \
    && useradd --uid 1000 --create-home study \
    && echo '{}' > /home/study/ray_bootstrap_config.yaml
WORKDIR /home/study
COPY docker/requirements.txt /opt/requirements.txt

FROM common AS mlflow
RUN pip install --constraint /opt/requirements.txt 'mlflow[auth]' psycopg2-binary boto3
USER 1000:1000

FROM common AS study
# GKE mounts the driver there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# torch.compile and Triton build their kernels' launchers at run time. Debian's mirrors drop
# superseded versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ARG DEVICE=cuda
# A mirror of the index that has torch for that device.
ARG TORCH_INDEX
RUN case "$DEVICE" in \
        cuda) index=https://pypi.org/simple ;; \
        cpu) index=https://download.pytorch.org/whl/cpu ;; \
        *) echo "DEVICE must be cuda or cpu, not $DEVICE" >&2; exit 2 ;; \
    esac \
    && grep -Ev '^(torch|torchvision|triton|nvidia-.*|cuda-.*)==' /opt/requirements.txt > /tmp/rest.txt \
    && pip install --no-deps --requirement /tmp/rest.txt \
    && pip install --index-url "${TORCH_INDEX:-$index}" --constraint /opt/requirements.txt torch torchvision
# Only what follows is rebuilt when the code changes. .dockerignore lets in nothing but the source.
COPY . /opt/source
RUN pip install --no-deps --no-build-isolation /opt/source && pip check
USER 1000:1000
CMD ["python", "-m", "study.run", "--help"]
