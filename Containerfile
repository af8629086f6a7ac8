# `make image` builds the static binaries, and then this.
FROM scratch
LABEL org.opencontainers.image.title="sbd-operator" \
      org.opencontainers.image.description="Fences dead Kubernetes nodes and releases their workloads" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY target/image/bin/sbd-operator target/image/bin/sbd-agent target/image/bin/sbd-power target/image/bin/sbdctl /
ENTRYPOINT ["/sbd-operator"]
