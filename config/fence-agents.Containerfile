# Builds an image of ClusterLabs' fence agents, for powerFencing.image. It has no code from this project.
ARG BASE=docker.io/library/debian:12-slim
FROM $BASE
RUN apt-get update \
    && apt-get install -y --no-install-recommends fence-agents ipmitool openssh-client snmp \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp fence
USER 65532
