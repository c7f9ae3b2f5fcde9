# Three nodes of one site, on ports 9000 to 9002 of this machine's loopback.
#
#   export TARN_ACCESS_KEY=admin TARN_SECRET_KEY=$(openssl rand -hex 20)
#   docker compose -f packaging/compose.yml up --build --wait
#
# No node waits for another to be healthy: after a restart, none is until two are up.
name: tarn

x-node: &node
  build: ..
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 1m
  environment:
    TARN_ACCESS_KEY: ${TARN_ACCESS_KEY:?set it to the root access key}
    TARN_SECRET_KEY: ${TARN_SECRET_KEY:?set it to the root secret key}

services:
  n1:
    <<: *node
    command: serve --node n1 --advertise http://n1:9000 --site compose
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["n1:/data"]
  n2:
    <<: *node
    command: serve --node n2 --advertise http://n2:9000 --join http://n1:9000
    depends_on: [n1]
    ports: ["127.0.0.1:9001:9000"]
    volumes: ["n2:/data"]
  n3:
    <<: *node
    command: serve --node n3 --advertise http://n3:9000 --join http://n1:9000
    depends_on: [n1]
    ports: ["127.0.0.1:9002:9000"]
    volumes: ["n3:/data"]

volumes:
  n1:
  n2:
  n3:
