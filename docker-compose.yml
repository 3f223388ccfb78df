# First time: sh deploy/make-secrets.sh && docker compose run --rm register
# Then:       docker compose up --detach --scale ray-worker=2
# Upgrade:    docker compose build && docker compose up --detach --scale ray-worker=2
# Monitoring: docker compose --profile monitoring up --detach
name: stream-dp

x-node: &node
  image: stream-dp:local
  pull_policy: never
  init: true
  restart: unless-stopped
  # Ray's object store takes four fifths of this.
  shm_size: 1gb
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]
  secrets: [ray_token]

# Services that build one image at the same time race to name it. So `up` builds it for `stream-dp` alone, and
# `run register` for `register`.
x-build: &build { context: ., dockerfile: deploy/Dockerfile }

x-ray: &ray
  STREAM_DP_RAY: ray-head:6379
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: disabled

# In the environment, so that `docker compose exec stream-dp stream-dp budget` finds the ledger too.
x-ledger: &ledger
  STREAM_DP_REDIS: redis://redis:6379
  STREAM_DP_REDIS_PASSWORD_FILE: /run/secrets/redis_password

x-spec: &spec
  type: bind
  source: ${STREAM_DP_SPEC:-deploy/telemetry.toml}
  target: /etc/stream-dp/spec.toml
  read_only: true
  bind: { create_host_path: false }

# Old releases, checkpoints and journals. Shards write there, so workers mount it too.
x-storage: &storage storage:/var/lib/stream-dp

# Registering fixes the stream's partitions for life, at twice this number or 16.
x-shards: &shards ${STREAM_DP_SHARDS:-4}

x-checks: &checks
  interval: 10s
  timeout: 8s
  retries: 3
  start_period: 60s

x-monitor: &monitor
  profiles: [monitoring]
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  redis:
    image: redis:7.2
    user: redis
    restart: unless-stopped
    # The password goes in by standard input, so that no process list shows it.
    command:
      - sh
      - -c
      - |
        exec redis-server /etc/redis/redis.conf - <<END
        requirepass $$(cat /run/secrets/redis_password)
        END
    volumes:
      - redis:/data
      - ./deploy/redis.conf:/etc/redis/redis.conf:ro
    networks: [inside]
    secrets: [redis_password]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /run/secrets/redis_password) redis-cli ping | grep -q PONG"]

  ray-head:
    <<: *node
    command: [head]
    environment: *ray
    healthcheck:
      <<: *checks
      test: [CMD, ray, health-check, --address, "127.0.0.1:6379"]

  ray-worker:
    <<: *node
    command: [worker]
    environment: *ray
    volumes: [*storage]
    deploy: { replicas: 2 }
    depends_on:
      ray-head: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "grep -qx raylet /proc/[0-9]*/comm"]

  # Creating a budget is a step of its own, so that a wiped Redis stops the service and is noticed.
  register:
    <<: *node
    build: *build
    profiles: [setup]
    restart: "no"
    command:
      [serve, /etc/stream-dp/spec.toml, --storage, /var/lib/stream-dp, --shards, *shards, --new-budget, --register-only]
    environment: *ledger
    secrets: [redis_password]
    volumes: [*spec, *storage]
    depends_on:
      redis: { condition: service_healthy }

  stream-dp:
    <<: *node
    build: *build
    command: [serve, /etc/stream-dp/spec.toml, --storage, /var/lib/stream-dp, --shards, *shards, --host, 0.0.0.0]
    environment:
      <<: [*ray, *ledger]
      STREAM_DP_INGEST_TOKENS_FILE: /run/secrets/ingest_tokens
      STREAM_DP_READ_TOKENS_FILE: /run/secrets/read_tokens
      STREAM_DP_ADMIN_TOKENS_FILE: /run/secrets/admin_tokens
    secrets: [ray_token, redis_password, ingest_tokens, read_tokens, admin_tokens]
    volumes:
      - *spec
      - *storage
      - seen:/home/stream-dp/.local/state/stream-dp
    networks: [inside, outside, monitoring]
    ports: ["${STREAM_DP_PUBLISH:-127.0.0.1:8000}:8000"]
    stop_grace_period: 45s
    depends_on:
      redis: { condition: service_healthy }
      ray-head: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  # It holds exact row counts and asks for no password, so it is not published.
  prometheus:
    <<: *monitor
    image: prom/prometheus:v2.53.0
    volumes:
      - ./deploy/monitoring:/etc/prometheus:ro
      - prometheus:/prometheus
    networks: [monitoring]
    secrets: [read_tokens, admin_tokens]

  # Sign in as `admin`, with the admin token.
  grafana:
    <<: *monitor
    image: grafana/grafana:11.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/admin_tokens
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/stream-dp.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ./deploy/monitoring/grafana:/etc/grafana/provisioning:ro
    networks: [monitoring, outside]
    ports: ["127.0.0.1:3000:3000"]
    secrets: [admin_tokens]

networks:
  inside: { internal: true }
  monitoring: { internal: true }
  outside: {}

volumes:
  redis: {}
  storage: {}
  seen: {}
  prometheus: {}

secrets:
  redis_password: { file: deploy/secrets/redis_password }
  ray_token: { file: deploy/secrets/ray_token }
  ingest_tokens: { file: deploy/secrets/ingest_tokens }
  read_tokens: { file: deploy/secrets/read_tokens }
  admin_tokens: { file: deploy/secrets/admin_tokens }
