# From the project's root: docker build -f deploy/kubernetes/Dockerfile -t hopsteer:0.2.0 .
FROM python:3.12 AS build
COPY . /source
RUN python -m venv /opt/hopsteer && /opt/hopsteer/bin/pip install --no-cache-dir '/source[kubernetes]'

FROM python:3.12-slim
# The agent lists QPs with iproute2's rdma, and probes through libibverbs.
RUN apt-get update && apt-get install -y --no-install-recommends iproute2 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/hopsteer /opt/hopsteer
ENV PATH=/opt/hopsteer/bin:$PATH
USER 65532
ENTRYPOINT ["/opt/hopsteer/bin/hopsteer"]
