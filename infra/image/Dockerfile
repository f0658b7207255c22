# From the repository's root: docker build -f infra/image/Dockerfile -t stowage:0.1.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS base
# Numba keys its cache by CPU. Kernels built for the generic one load on any machine of the same architecture.
ENV NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/tmp/kernels \
    PATH=/opt/stowage/bin:$PATH \
    HOME=/tmp \
    PYTHONUNBUFFERED=1

FROM base AS build
COPY . /source
RUN python -m venv /opt/stowage \
    && pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && sh /source/infra/image/prepare.sh /opt/stowage

# A control plane with simulated nodes, for the compose file's `simulated` profile.
FROM build AS simulated-cluster
WORKDIR /source
RUN pip install --no-cache-dir --constraint constraints.txt cryptography py-rattler \
    && python -c "from tests.stack import binary; binary('etcd')"
ENTRYPOINT ["python", "-m", "tests.stack.dev"]

FROM base AS stowage
COPY --from=build /opt/stowage /opt/stowage
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["/opt/stowage/bin/entrypoint"]
CMD ["--help"]
