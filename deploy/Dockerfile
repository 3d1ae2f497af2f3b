# `jail serve` with LibreOffice. From the repository's root, after `cargo build --release`:
#
#   docker build -f deploy/Dockerfile --build-arg BASE=debian:bookworm-slim -t jail-serve .
#
# BASE is a Debian or an Ubuntu whose C library is no older than the one that `jail` was built with.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates fonts-dejavu-core fonts-liberation fonts-noto-cjk \
      libreoffice-calc libreoffice-impress libreoffice-writer poppler-utils \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home jail \
 && install -d -o jail -g jail /workspace

COPY target/release/jail /usr/local/bin/jail
COPY deploy/serve.toml /etc/jail/serve.toml
# Fails the build if the binary does not run on this base.
RUN jail --version

USER 10001:10001
ENV LANG=C.UTF-8
VOLUME /workspace
EXPOSE 8700
HEALTHCHECK --interval=15s --timeout=10s --start-period=10s \
  CMD ["jail", "serve", "--config", "/etc/jail/serve.toml", "--healthcheck"]
CMD ["jail", "serve", "--config", "/etc/jail/serve.toml"]
