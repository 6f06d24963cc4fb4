# umcp on an image that can run stdio providers. For Python servers, pass BASE=python:3.13-slim.
ARG UMCP=umcp:0.1.0
ARG BASE=node:24-slim

FROM ${UMCP} AS umcp

FROM ${BASE}
# Slim Node images have no CA roots. Remove this line if your base has roots of its own to keep.
COPY --from=umcp /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
# Install your servers here, at fixed versions, so that a pod's start needs no download. For example:
#   RUN npm install --global @modelcontextprotocol/server-everything@2026.8.31
#   RUN pip install mcp-server-time
COPY --from=umcp /usr/local/bin/umcp /usr/local/bin/umcp
USER 65532:65532
ENTRYPOINT ["umcp"]
