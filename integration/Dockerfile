# The test suite, for a privileged container. integration/container builds and runs it.
ARG BASE
FROM ${BASE}
COPY packages /stage/
RUN apt-get update && xargs apt-get install -y --no-install-recommends </stage/packages && apt-get clean
COPY . /stage
ENV CI=1
ENTRYPOINT ["/stage/suite"]
