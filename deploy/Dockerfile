# One image for the service, the Ray head and the workers. Build it from the repository's root.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY stream_dp /src/stream_dp
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[kafka,sql]" \
    && rm -r /src \
    && useradd --create-home --uid 1000 stream-dp \
    && install -d -o 1000 -g 1000 /var/lib/stream-dp
COPY deploy/node.sh /usr/local/bin/node.sh

USER 1000
WORKDIR /home/stream-dp
# With this file in its home, Ray asks no cloud metadata address. It also reports no usage.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir -p .local/state/stream-dp
ENV HOME=/home/stream-dp \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_AUTH_MODE=token \
    NUMBA_CACHE_DIR=/home/stream-dp/.cache/numba
# For this machine's processor. On another kind, the kernels are compiled again at the first start.
RUN python -m stream_dp.engine.precompile

EXPOSE 8000
ENTRYPOINT ["sh", "/usr/local/bin/node.sh"]
