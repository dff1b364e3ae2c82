# vLLM with farbuf. After `npm run package`, from the root of a clone:
#   docker build -f examples/kubernetes/Dockerfile -t vllm-farbuf release
FROM vllm/vllm-openai:v0.35.0

# The RDMA packages must match the base image's release of Ubuntu, so their versions are not pinned.
# hadolint ignore=DL3008
RUN apt-get update \
  && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers \
  && rm -rf /var/lib/apt/lists/*

# pip picks the wheel for this platform from release/.
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/wheels pip install --no-cache-dir --no-index --find-links /wheels farbuf
