# Any image with Python 3.11+ and its venv module will do as the base. docs/install.md has the offline build.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ENV PIP_FIND_LINKS=/src/dist/wheelhouse PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY . .
RUN python3 -m venv /tools \
 && /tools/bin/pip install --quiet "uv>=0.14,<1" \
 && /tools/bin/uv export --quiet --frozen --no-default-groups --no-emit-project --output-file /locked.txt \
 && python3 -m venv --without-pip /opt/kingbase-mcp-server \
 && /tools/bin/pip --python /opt/kingbase-mcp-server install --quiet --require-hashes --requirement /locked.txt \
 && /tools/bin/pip --python /opt/kingbase-mcp-server install --quiet --no-deps .

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="kingbase-mcp-server" org.opencontainers.image.licenses="MIT"
COPY --from=build /opt/kingbase-mcp-server /opt/kingbase-mcp-server
COPY packaging/healthcheck.py /opt/
ENV PATH=/opt/kingbase-mcp-server/bin:$PATH TRANSPORT=http MCP_HOST=0.0.0.0 MCP_PORT=3000
ENV STATE_DIR=/var/lib/kingbase-mcp-server
RUN install -d -m 0700 -o 65532 -g 65532 $STATE_DIR
VOLUME /var/lib/kingbase-mcp-server
USER 65532:65532
EXPOSE 3000
HEALTHCHECK --interval=30s --timeout=15s --start-period=10s CMD ["python3", "/opt/healthcheck.py"]
ENTRYPOINT ["kingbase-mcp-server"]
