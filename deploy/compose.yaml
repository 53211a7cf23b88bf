# Two coordinators that share PostgreSQL and an S3 store, and one agent. In this folder:
#
#   (umask 077; printf '%s=%s\n' POSTGRES_PASSWORD $(openssl rand -hex 16) S3_SECRET $(openssl rand -hex 16) > .env)
#   docker compose up --detach coordinator-1 coordinator-2
#   docker compose exec coordinator-1 kernelyard token create --role admin
#   echo AGENT_TOKEN=$(docker compose exec -T coordinator-1 kernelyard token create --role agent) >> .env
#   docker compose up --detach
#
# The coordinators answer at http://127.0.0.1:7421 and http://127.0.0.1:7422.
name: kernelyard

x-coordinator: &coordinator
  build: {context: .., dockerfile: deploy/Containerfile, target: coordinator}
  command: [serve, --listen, "0.0.0.0:7421", --plaintext]
  environment:
    KERNELYARD_DATABASE: postgres://kernelyard@postgres/kernelyard
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    KERNELYARD_OBJECTS: s3://yard
    AWS_ACCESS_KEY_ID: kernelyard
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret key for the S3 store}
    AWS_REGION: us-east-1
    AWS_ENDPOINT: http://seaweedfs:8333
    AWS_ALLOW_HTTP: "true"
  depends_on:
    postgres: {condition: service_healthy}
    seaweedfs: {condition: service_healthy}
  networks: [fleet, storage]
  restart: unless-stopped

services:
  coordinator-1:
    <<: *coordinator
    ports: ["127.0.0.1:7421:7421"]

  coordinator-2:
    <<: *coordinator
    ports: ["127.0.0.1:7422:7421"]

  agent:
    build: {context: .., dockerfile: deploy/Containerfile, target: agent}
    hostname: agent-1
    environment:
      KERNELYARD_COORDINATOR: http://coordinator-1:7421,http://coordinator-2:7421
      # Not required, since Compose would then refuse to start the coordinator that makes it.
      KERNELYARD_TOKEN: ${AGENT_TOKEN-}
    volumes: ["agent:/var/lib/kernelyard", "toolchains:/var/cache/kernelyard"]
    depends_on: [coordinator-1, coordinator-2]
    # Jobs have no way to the database or the store.
    networks: [fleet]
    restart: unless-stopped

  postgres:
    image: docker.io/library/postgres:15
    environment:
      POSTGRES_USER: kernelyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kernelyard]
      interval: 5s
      start_period: 2m
    networks: [storage]
    restart: unless-stopped

  seaweedfs:
    image: docker.io/chrislusf/seaweedfs:4.18
    # Only the S3 gateway asks for a key, so the rest stays on loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: kernelyard
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret key for the S3 store}
    volumes: ["objects:/data"]
    healthcheck:
      # It makes the bucket if that is missing.
      test:
        - CMD-SHELL
        - >-
          ask() { echo "$$1" | weed shell -master=127.0.0.1:9333; };
          wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
          { ask s3.bucket.list | grep -qw yard || { ask 's3.bucket.create -name yard'; false; }; }
      interval: 10s
      start_period: 2m
    networks: [storage]
    restart: unless-stopped

networks:
  fleet:
  storage: {internal: true}

volumes:
  agent:
  objects:
  postgres:
  toolchains:
