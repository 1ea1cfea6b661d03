# ATLAS_ADMIN_KEY=... POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up
# It serves the starter. For your own models, mount a pool, add --pool to the command, and `publish` a profile.
name: atlas-router

services:
  router:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve, --listen=0.0.0.0:50051, --http=0.0.0.0:8080, --metrics=0.0.0.0:9464, --log-format=json]
    environment:
      ATLAS_ADMIN_KEY: ${ATLAS_ADMIN_KEY:?}
      ATLAS_STATE: postgres://atlas@postgres/atlas
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    volumes: ["router:/home/atlas"]
    stop_grace_period: 50s
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: atlas
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, --host=127.0.0.1, --username=atlas], interval: 2s, retries: 30 }
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./monitoring/grafana-source.yaml:/etc/grafana/provisioning/datasources/source.yaml:ro
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/dashboards.yaml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/atlas-router.json:ro

volumes:
  router:
  postgres:
