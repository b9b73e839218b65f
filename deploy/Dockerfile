# From the root of the checkout:
#
#   docker build -f deploy/Dockerfile --target cpu -t amoeba:0.1.0-cpu .
#   docker build -f deploy/Dockerfile --target cuda -t amoeba:0.1.0-cuda .

# Any recent Debian or Ubuntu.
ARG CPU_BASE=ubuntu:24.04

FROM condaforge/miniforge3 AS source
# Links against a glibc that both runtime images have, whatever this one has.
ENV CONDA_OVERRIDE_GLIBC=2.34
WORKDIR /src
# The environments come first, so that an edit to the sources keeps their layer.
COPY tools/env.sh tools/xgrammar.sh tools/
COPY tools/envs tools/envs
RUN for name in bazel build hub; do tools/env.sh "$name" || exit; done && tools/xgrammar.sh
COPY . .

FROM source AS build-cpu
RUN AMOEBA_CUDA=0 deploy/install.sh /opt/amoeba

FROM source AS build-cuda
RUN toolkit=$(tools/env.sh cuda) && CUDA_HOME=$toolkit deploy/install.sh /opt/amoeba

# This base has NCCL, which workers load when there are several.
FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04 AS cuda
RUN useradd --uid 10001 --user-group --create-home amoeba \
    && install -d -o amoeba -g amoeba /models /offload
COPY --from=build-cuda /opt/amoeba /opt/amoeba
ENV PATH=/opt/amoeba/bin:$PATH HF_HOME=/models/huggingface
USER 10001:10001
EXPOSE 8000 50051
ENTRYPOINT ["amoeba"]

FROM $CPU_BASE AS cpu
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home amoeba \
    && install -d -o amoeba -g amoeba /models /offload
COPY --from=build-cpu /opt/amoeba /opt/amoeba
ENV PATH=/opt/amoeba/bin:$PATH HF_HOME=/models/huggingface
USER 10001:10001
EXPOSE 8000 50051
ENTRYPOINT ["amoeba"]
