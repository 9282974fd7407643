# From the repository's root: docker build -f deploy/Dockerfile -t needstream:0.1.0 .
FROM python:3.11-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
# The trained models are package data, so the image downloads nothing when it runs.
COPY needstream needstream
RUN python -m venv /opt/needstream && /opt/needstream/bin/pip install --no-cache-dir .

FROM python:3.11-slim-bookworm
# LightGBM needs OpenMP.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-log-init needstream && install --directory --owner needstream /data
COPY --from=build /opt/needstream /opt/needstream
# One thread a process: scale with more containers. Only /tmp need be writable.
ENV PATH=/opt/needstream/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    NUMBA_NUM_THREADS=1 \
    OMP_NUM_THREADS=1 \
    POLARS_MAX_THREADS=1 \
    NEEDSTREAM_LOG_JSON=true \
    NEEDSTREAM_METRICS_HOST=::
USER 10001
WORKDIR /data
EXPOSE 9464 9465
ENTRYPOINT ["needstream"]
CMD ["--help"]
