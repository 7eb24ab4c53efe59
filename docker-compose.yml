# docker compose up                             one container on SQLite, at localhost:8000
# docker compose --profile replicas up nginx    two replicas on PostgreSQL, at localhost:8080
# The second needs FACESPACE_ADMIN_KEY, FACESPACE_API_KEY and POSTGRES_PASSWORD. See docs/operations.md.
# Every variable in .env reaches the service, except those that `environment` sets below.

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 1m # for the requests in flight

x-service: &service
  <<: *confined
  build: .
  env_file: [{ path: .env, required: false }]

x-environment: &environment
  # These are fixed inside the container. `ports` and `volumes` map them to the host.
  FACESPACE_HOST: 0.0.0.0
  FACESPACE_PORT: 8000
  FACESPACE_DATA_DIR: /data
  # The keys may also come from the shell.
  FACESPACE_ADMIN_KEY: ${FACESPACE_ADMIN_KEY:-}
  FACESPACE_API_KEY: ${FACESPACE_API_KEY:-}
  FACESPACE_METRICS_KEY: ${FACESPACE_METRICS_KEY:-}

services:
  facespace:
    <<: *service
    environment: *environment
    ports: ["127.0.0.1:${FACESPACE_PORT:-8000}:8000"]
    volumes: ["data:/data"]

  nginx:
    <<: *confined
    profiles: [replicas]
    image: nginx:1.28-alpine
    user: nginx
    entrypoint: [nginx, -e, stderr, -p, /tmp, -c, /etc/nginx/nginx.conf]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      replica: { condition: service_healthy }

  replica:
    <<: *service
    profiles: [replicas]
    deploy: { replicas: 2 }
    environment:
      <<: *environment
      FACESPACE_DATABASE_URL: postgresql://facespace@postgresql/facespace
      PGPASSWORD: ${POSTGRES_PASSWORD:-} # outside the URL, where it would need escaping
    volumes: ["imports:/data/imports"] # shared, so that an import outlives the replica that received it
    depends_on:
      postgresql: { condition: service_healthy }

  postgresql:
    profiles: [replicas]
    image: postgres:15-bookworm
    command: [postgres, -c, max_connections=1000] # a replica has a worker a core, and each keeps up to five
    restart: unless-stopped
    environment:
      POSTGRES_USER: facespace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-} # the image refuses to make a database without one
    volumes: ["postgresql:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, facespace]
      interval: 2s
      retries: 30

volumes:
  data:
  imports:
  postgresql:
