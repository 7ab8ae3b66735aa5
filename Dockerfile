# Targets: coordinator (also the client and the inference server), worker-cpu and worker-cuda.
# Each runs as user 65532, and has no Python.
#   docker build --target worker-cpu --tag stemloop/worker-cpu:0.1.0 .

# It needs glibc 2.36, libstdc++, zlib for cuDNN, and root certificates. worker-cuda also needs apt-get.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM docker.io/library/rust:1.100-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
WORKDIR /src
COPY Makefile pyproject.toml ./
RUN make setup
COPY . .
RUN make dist

# `--build-context dist=dist` takes what `make dist` has left on the host, in place of the stage above.
FROM scratch AS dist
COPY --from=build /src/dist/ /

FROM ${BASE} AS coordinator
COPY --from=dist /ca-certificates.crt /etc/ssl/certs/
COPY --from=dist /bin/stemloop /usr/local/bin/
RUN install -d -o 65532 -g 65532 /var/lib/stemloop
USER 65532:65532
WORKDIR /var/lib/stemloop
EXPOSE 7470 8000
ENTRYPOINT ["stemloop"]
CMD ["coordinator"]

FROM coordinator AS worker-cpu
COPY --from=dist /cpu/ /usr/local/lib/python3.11/site-packages/
COPY --from=dist /bin/stemloop-worker /usr/local/bin/
CMD ["worker"]

FROM coordinator AS worker-cuda
# NCCL loads libibverbs and its providers for InfiniBand and RoCE. Without them it uses TCP between pods.
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
COPY --from=dist /cuda/ /usr/local/lib/python3.11/site-packages/
COPY --from=dist /bin/stemloop-worker /usr/local/bin/
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver's libraries here, and does not update the loader's cache.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
CMD ["worker"]
