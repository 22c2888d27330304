# Run deploy/make-env first. docs/deploy.md has the rest.
name: fedgrove

x-daemon: &daemon
  restart: unless-stopped
  security_opt: [no-new-privileges:true]
  logging:
    driver: local

x-probe: &probe
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 90s
  start_interval: 2s

x-settings: &settings
  FEDGROVE_DATABASE_URL: ${FEDGROVE_DATABASE_URL:?run deploy/make-env}
  FEDGROVE_BROKER_URL: ${FEDGROVE_BROKER_URL:?run deploy/make-env}
  FEDGROVE_STORAGE_URL: http://minio:9000
  FEDGROVE_STORAGE_ACCESS_KEY: ${FEDGROVE_STORAGE_ACCESS_KEY:?run deploy/make-env}
  FEDGROVE_STORAGE_SECRET_KEY: ${FEDGROVE_STORAGE_SECRET_KEY:?run deploy/make-env}
  FEDGROVE_SECRET: ${FEDGROVE_SECRET:?run deploy/make-env}
  FEDGROVE_PUBLIC_URL: ${FEDGROVE_PUBLIC_URL:?run deploy/make-env}
  # Only the gateway can reach a service, and it writes X-Forwarded-For itself.
  FORWARDED_ALLOW_IPS: "*"
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-fedgrove: &fedgrove
  <<: *daemon
  image: fedgrove:0.1.0
  pull_policy: never
  environment: *settings
  env_file:
    - path: settings.env
      required: false
  networks: [default, servers]
  init: true
  read_only: true
  cap_drop: [ALL]
  mem_limit: 512m
  # Bytes in transit are spooled here. A tmpfs would count as memory.
  volumes: [/tmp]

x-service: &service
  <<: *fedgrove
  depends_on:
    migrate: { condition: service_completed_successfully }
    rabbitmq: { condition: service_healthy }
  stop_grace_period: 30s
  ulimits:
    nofile: 65536
  healthcheck:
    <<: *probe
    test:
      - CMD
      - python3
      - -c
      - from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/readyz')

# MinIO does not flush an object's name to disk, so those who store one do.
x-writer: &writer
  <<: *service
  environment:
    <<: *settings
    FEDGROVE_STORAGE_DIR: /store
  volumes: [/tmp, "minio:/store:ro"]

services:
  gateway:
    <<: *daemon
    image: caddy:2.11.9-alpine
    ports: ["${GATEWAY_PUBLISH:?run deploy/make-env}:8443"]
    environment:
      GATEWAY_NAME: ${GATEWAY_NAME:?run deploy/make-env}
      GATEWAY_TLS: ${GATEWAY_TLS:?run deploy/make-env}
      GATEWAY_DNS: ${GATEWAY_DNS:-127.0.0.11:53}
      GATEWAY_PATIENCE: ${GATEWAY_PATIENCE:-15s}
      GATEWAY_LOG_LEVEL: ${GATEWAY_LOG_LEVEL:-info}
    volumes:
      - ./deploy/gateway:/etc/caddy:ro
      - ./certs:/certs:ro
      - gateway:/data
    cap_drop: [ALL]
    # The binary asks for the first. The second reads a key that belongs to the host's user.
    cap_add: [NET_BIND_SERVICE, DAC_OVERRIDE]
    stop_grace_period: 30s
    depends_on:
      api: { condition: service_healthy }
      notifier: { condition: service_healthy }
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8080/"]

  api:
    <<: *writer
    command: [serve, api]

  aggregator:
    <<: *writer
    command: [serve, aggregator]

  notifier:
    <<: *service
    command: [serve, notifier]

  expiry-sweeper:
    <<: *service
    command: [serve, expiry-sweeper]

  migrate:
    <<: *fedgrove
    build:
      context: .
      dockerfile: deploy/Dockerfile
    pull_policy: build
    command: [migrate]
    environment:
      <<: *settings
      FEDGROVE_ADMIN_API_KEY: ${FEDGROVE_ADMIN_API_KEY:?run deploy/make-env}
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      minio: { condition: service_healthy }

  postgres:
    <<: *daemon
    # A new major version would not open the volume.
    image: postgres:18.7-bookworm
    # The detail of an error quotes the row.
    command: [postgres, --max_connections=300, --log_error_verbosity=terse]
    environment:
      POSTGRES_USER: fedgrove
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
    networks: [servers]
    volumes: [postgres:/var/lib/postgresql]
    shm_size: 256m
    stop_grace_period: 60s
    healthcheck:
      <<: *probe
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fedgrove]

  rabbitmq:
    <<: *daemon
    image: rabbitmq:4.4.1-alpine
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: fedgrove
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?run deploy/make-env}
    networks: [servers]
    # RabbitMQ cannot skip a minor version's data. It holds nothing that needs keeping, so each
    # version starts on a new volume.
    volumes: [rabbitmq-4-4:/var/lib/rabbitmq]
    healthcheck:
      <<: *probe
      # rabbitmq-diagnostics, run as root, can write a cookie that the server then cannot read.
      test: [CMD, nc, -z, 127.0.0.1, "5672"]

  minio:
    <<: *daemon
    # MinIO's own images are withdrawn; this is its maintained fork.
    image: ${MINIO_IMAGE:-pgsty/silo:RELEASE.2026-11-12T00-00-00Z}
    # Without --no-compat it takes the MD5 of every object. Fedgrove keeps its own checksums.
    command: [server, --no-compat, /data]
    environment:
      MINIO_ROOT_USER: ${FEDGROVE_STORAGE_ACCESS_KEY:?run deploy/make-env}
      MINIO_ROOT_PASSWORD: ${FEDGROVE_STORAGE_SECRET_KEY:?run deploy/make-env}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
      # What is deleted would otherwise stay in its trash for five minutes.
      MINIO_API_DELETE_CLEANUP_INTERVAL: 500ms
    networks: [servers]
    volumes: [minio:/data]
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:9000/minio/health/cluster"]

  # Its image has no program that a health check could run; Prometheus watches it.
  collector:
    <<: *daemon
    profiles: [observability]
    image: otel/opentelemetry-collector:0.166.0
    command: [--config=/etc/otelcol/config.yaml]
    volumes: [./deploy/observability/collector.yaml:/etc/otelcol/config.yaml:ro]

  jaeger:
    <<: *daemon
    profiles: [observability]
    image: jaegertracing/jaeger:2.23.0
    ports: ["127.0.0.1:16686:16686"]
    mem_limit: 2g
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:16686/"]

  prometheus:
    <<: *daemon
    profiles: [observability]
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/observability/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/fedgrove/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *daemon
    profiles: [observability]
    image: grafana/grafana:13.3.2
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fedgrove.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/observability/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/fedgrove.yaml:ro
      - ./deploy/observability/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/fedgrove.yaml:ro
      - ./deploy/observability/grafana/fedgrove.json:/etc/grafana/dashboards/fedgrove.json:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

networks:
  servers:
    internal: true

volumes:
  gateway:
  postgres:
  rabbitmq-4-4:
  minio:
  prometheus:
  grafana:
