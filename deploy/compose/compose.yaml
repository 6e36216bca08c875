# The node's four roles on Postgres, with Orthanc as the PACS. See docs/deployment.md.

x-node: &node
  image: kubnode
  pull_policy: never
  environment:
    KUBNODE_NODE__DATABASE: postgresql+psycopg://kubnode@postgres/kubnode
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  volumes:
    - ./kubnode:/config:ro
    - data:/data
  depends_on:
    postgres:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8112/readyz')"]
    interval: 30s
    start_period: 60s
  restart: unless-stopped
  stop_grace_period: 45s
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  receiver:
    <<: *node
    command: [serve, --role, receiver]

  worker:
    <<: *node
    command: [serve, --role, worker]

  sender:
    <<: *node
    command: [serve, --role, sender]

  console:
    <<: *node
    command: [serve, --role, console]
    ports: ["127.0.0.1:8112:8112"]
    healthcheck:  # it speaks HTTPS, under a certificate of its own making
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8112))"]

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: kubnode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kubnode]
      interval: 5s
    restart: unless-stopped

  orthanc:
    image: orthancteam/orthanc:26.7.0
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}
    volumes:
      - ./orthanc:/etc/orthanc:ro
      - orthanc:/var/lib/orthanc/db
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    restart: unless-stopped

volumes:
  data:
  postgres:
  orthanc:
