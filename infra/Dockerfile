# One image for Ray's nodes and the MLflow server. PyTorch's wheels bring CUDA with them.
#   docker build -f infra/Dockerfile --build-arg COMMIT="$(git rev-parse HEAD)" -t clipskew .
FROM python:3.11-slim-bookworm

# Ray's cluster launcher needs ssh and rsync, `ray stop` needs ps, and KubeRay's probes use wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash clipskew

# The dependencies are several GB, so a change to the code must not rebuild their layer.
# There is no venv, since Ray's launchers run login shells, which reset the PATH.
WORKDIR /app
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; \
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt \
        "psycopg[binary]" editables hatchling

COPY . .
ARG COMMIT=unknown
RUN printf %s "$COMMIT" > runner/COMMIT \
    && pip install --no-cache-dir --no-deps --no-build-isolation .

# Ray's and MLflow's servers never import `runner`, which sets these for a driver.
ENV HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    RAY_DATA_USAGE_DISABLED=1 \
    RAY_GRAFANA_HOST=DISABLED \
    RAY_PROMETHEUS_HOST=DISABLED \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

# A number, so that Kubernetes can tell that it isn't root.
USER 1000:1000
# Ray's launcher reads HOME from the image's settings, and assumes /root without it.
ENV HOME=/home/clipskew
# Without the file, Ray's dashboard probes cloud metadata addresses. The folders are made here so
# that what is mounted on them belongs to this user.
RUN echo "{}" > "$HOME/ray_bootstrap_config.yaml" && mkdir "$HOME/.cache" "$HOME/.ray"

CMD ["clipskew", "--help"]
