# S3, PostgreSQL, MLflow and Ray on one host, published on loopback alone. It refuses to start
# until infra/.env holds the secrets: see docs/deploying.md.
name: clipskew

x-image: &image
  image: clipskew
  pull_policy: never  # the name must not fetch a stranger's image
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${CLIPSKEW_S3_ID:?see docs/deploying.md}
  AWS_SECRET_ACCESS_KEY: ${CLIPSKEW_S3_KEY:?see docs/deploying.md}

x-s3-client: &s3-client
  <<: *keys
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -s3
      # The filer, master and volume servers ask for no key, so they stay inside this container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.iam=false
      - -s3.port.iceberg=0
      - -master.peers=none
      - -master.telemetry=false
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  bucket:
    <<: *image
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "clipskew" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="clipskew")
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: &database-password ${CLIPSKEW_DATABASE_PASSWORD:?see docs/deploying.md}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres/mlflow
      - --artifacts-destination=s3://clipskew/mlflow
    environment:
      <<: *s3-client
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      PGPASSWORD: *database-password
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      bucket: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  ray:
    <<: *image
    command:
      - ray
      - start
      - --head
      - --block
      - --dashboard-host=0.0.0.0
      - --object-store-memory=1000000000
    environment:
      <<: *s3-client
      CLIPSKEW_STORE: s3://clipskew/store
      MLFLOW_TRACKING_URI: http://mlflow:5000
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see docs/deploying.md}
    ports: ["127.0.0.1:8265:8265"]
    shm_size: 2gb  # the object store's home; Docker's default is 64 MB
    volumes: ["weights:/home/clipskew/.cache"]
    depends_on:
      mlflow: {condition: service_healthy}
    restart: unless-stopped

volumes:
  postgres:
  s3:
  weights:
