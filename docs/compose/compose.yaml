# Three replicas behind a balancer, on one machine. It has not been run: see docs/fleet.md.
name: swarmgate

x-replica: &replica
  build: ../..
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  environment:
    SWARMGATE_MASTER_KEY: ${SWARMGATE_MASTER_KEY:?32 random bytes in base64}
    REDIS_URL: redis://:${STORE_PASSWORD:?letters and digits}@redis:6379/0
    DATABASE_URL: postgresql://swarmgate:${STORE_PASSWORD}@postgres/swarmgate
  depends_on:
    redis: {condition: service_started}
    postgres: {condition: service_healthy}

services:
  a: {<<: *replica, volumes: ["./config:/etc/swarmgate:ro", "a:/data"]}
  b: {<<: *replica, volumes: ["./config:/etc/swarmgate:ro", "b:/data"]}
  c: {<<: *replica, volumes: ["./config:/etc/swarmgate:ro", "c:/data"]}

  balancer:
    image: caddy:2
    restart: unless-stopped
    command: caddy run --adapter caddyfile --config /etc/caddy/Caddyfile
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro"]

  redis:
    image: redis:7
    restart: unless-stopped
    command: >-
      redis-server --requirepass ${STORE_PASSWORD}
      --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: ["redis:/data"]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: swarmgate
      POSTGRES_PASSWORD: ${STORE_PASSWORD}
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username swarmgate
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes: {a: {}, b: {}, c: {}, redis: {}, postgres: {}}
