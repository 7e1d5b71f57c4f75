# CPU:   docker build -t bidsapp .
# CUDA:  docker build -t bidsapp:cuda --build-arg EXTRAS=cluster,cuda .
# The CUDA libraries come as wheels, so the two variants share one base.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt
# Kernels compiled for a fixed processor (here any with AVX2) load on every node of a cluster.
# On Arm, or for older processors, build with NUMBA_CPU_NAME=generic.
ARG NUMBA_CPU_NAME=x86-64-v3
ENV NUMBA_CPU_NAME=${NUMBA_CPU_NAME} \
    NUMBA_CPU_FEATURES="" \
    LANG=C.UTF-8 \
    PYTHONNOUSERSITE=1 \
    PATH=/opt/bidsapp/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM python AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /opt/bidsapp
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY bidsapp bidsapp
ARG EXTRAS=cluster
# Behind a proxy with its own certificates, pass them with --secret id=ca,src=FILE.
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    pip install --no-cache-dir --no-compile --constraint constraints.txt ".[${EXTRAS}]"
# Layers round the dates of files, which would put pip's own bytecode out of date.
RUN python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/bidsapp/lib
COPY containers containers
RUN python -I containers/compile_kernels.py \
    && python -I -m bidsapp.cli.boutiques > /opt/bidsapp/boutiques.json \
    && install containers/entrypoint.py /opt/bidsapp/bin/bidsapp \
    && chmod -R a+rX /opt/bidsapp

FROM python
COPY --from=build /opt/bidsapp /opt/bidsapp
RUN useradd --uid 1000 --no-create-home bidsapp
USER 1000
WORKDIR /tmp
ARG VERSION=unknown
ARG REVISION=unknown
LABEL org.opencontainers.image.title="bidsapp" \
      org.opencontainers.image.description="A BIDS App for statistical learning on fMRI" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
ENTRYPOINT ["/opt/bidsapp/bin/bidsapp"]
CMD ["--help"]
