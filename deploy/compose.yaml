# A whole cluster on one Docker host. Run ./make-secrets first; see docs/deploying.md.
name: treetune

x-node: &node
  image: treetune:cpu
  init: true
  restart: unless-stopped
  # A limit, not a reservation. Ray sizes its object store up to 10 GB whatever is there, and then puts it on disk.
  shm_size: 11gb
  environment: &token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run deploy/make-secrets}

x-worker: &worker
  <<: *node
  # Each would otherwise claim all of the host's cores.
  command: [treetune-ray, start, --block, "--address=head:6379", "--num-cpus=${TREETUNE_WORKER_CPUS:-2}"]
  depends_on:
    head: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: mlflow
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow], interval: 5s, retries: 24}

  mlflow:
    image: treetune-mlflow
    build: ../mlflow
    init: true
    restart: unless-stopped
    command: [./serve]
    environment:
      PGHOST: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?run deploy/make-secrets}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run deploy/make-secrets}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*,${TREETUNE_HOST:-127.0.0.1}:*,${TREETUNE_HOST_NAME:-mlflow}:*
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: http://${TREETUNE_HOST:-127.0.0.1}:*,http://${TREETUNE_HOST_NAME:-mlflow}:*
    ports: ["${TREETUNE_HOST:-127.0.0.1}:${TREETUNE_MLFLOW_PORT:-5000}:5000"]
    volumes: ["artifacts:/srv/mlflow/artifacts"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      retries: 36

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    # The password goes through standard input, since anyone on the host can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        appendonly yes
        appendfsync always
        END
    environment:
      REDISCLI_AUTH: ${TREETUNE_REDIS_PASSWORD:?run deploy/make-secrets}
    ports: ["${TREETUNE_HOST:-127.0.0.1}:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck: {test: [CMD-SHELL, "redis-cli ping | grep -q PONG"], interval: 5s, retries: 24}

  head:
    <<: *node
    # Only one service may build an image: some versions of Compose fail on a second.
    build: {context: .., dockerfile: deploy/Dockerfile, args: {TORCH: cpu}}
    # Coordinators run here, and no trials.
    command: [treetune-ray, start, --block, --head, --num-cpus=0, --port=6379, --dashboard-host=0.0.0.0]
    environment:
      <<: *token
      TREETUNE_REDIS_URL: redis://redis:6379
      TREETUNE_REDIS_PASSWORD: ${TREETUNE_REDIS_PASSWORD:?run deploy/make-secrets}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?run deploy/make-secrets}
    ports: ["${TREETUNE_HOST:-127.0.0.1}:8265:8265"]
    volumes: ["spool:/home/treetune/.treetune"]
    depends_on:
      mlflow: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck: {test: [CMD, treetune, cluster, status, "--address=http://127.0.0.1:8265"], interval: 30s, start_period: 2m}

  worker:
    <<: *worker
    pull_policy: never # the head builds it

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: treetune:cuda
    command: [treetune-ray, start, --block, "--address=head:6379", "--num-cpus=${TREETUNE_GPU_WORKER_CPUS:-4}"]
    build: {context: .., dockerfile: deploy/Dockerfile, args: {TORCH: cu130}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  postgres:
  artifacts:
  redis:
  spool:
