# From the repository's root: docker build -f deploy/Dockerfile -t kubnode .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY kubnode kubnode
COPY training training
COPY models models
RUN python -m venv /opt/kubnode \
 && /opt/kubnode/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'

FROM python:3.11-slim
COPY --from=build /opt/kubnode /opt/kubnode
RUN useradd --uid 10001 --user-group --no-create-home kubnode \
 && install -d -o kubnode -g kubnode -m 0700 /data
ENV PATH=/opt/kubnode/bin:$PATH \
    KUBNODE_NODE__HOST=0.0.0.0 \
    KUBNODE_NODE__DATA_DIR=/data/kubnode \
    KUBNODE_CONSOLE__HOST=0.0.0.0 \
    KUBNODE_CONSOLE__PRINT_PASSWORD=false
# Every command finds the kubnode.toml that is mounted here.
WORKDIR /config
USER 10001:10001
VOLUME /data
EXPOSE 11112 8112
ENTRYPOINT ["kubnode"]
CMD ["serve"]
