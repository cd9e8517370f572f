# Four validators, each with its broker, and three devices: docker compose up
# A party's key is in one volume, which only its own keygen and node mount.
name: fedquorum

x-config: &config ./deploy/fedquorum.toml:/home/fedquorum/fedquorum.toml:ro

x-container: &container
  image: fedquorum
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-keygen: &keygen
  <<: *container
  network_mode: none

x-node: &node
  <<: *container
  restart: on-failure:3
  depends_on:
    genesis: {condition: service_completed_successfully}

x-validator: &validator
  <<: *node
  command: node fedquorum.toml --listen 0.0.0.0:8883 --rpc-port 8545
  healthcheck:
    # Its JSON-RPC can read the chain.
    test:
      - CMD
      - python
      - -c
      - >-
        import json, urllib.request;
        ask = json.dumps(dict(jsonrpc="2.0", id=1, method="eth_blockNumber")).encode();
        json.load(urllib.request.urlopen("http://127.0.0.1:8545", ask))["result"]
    interval: 10s
    timeout: 5s
    start_period: 60s

x-device: &device
  <<: *node
  command: node fedquorum.toml
  healthcheck:
    # It has a connection (state 01) to a broker's port (8883 is 22B3).
    test: [CMD, grep, -q, ":22B3 01", /proc/net/tcp]
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  keygen-validator-0:
    <<: *keygen
    command: keygen fedquorum.toml --name validator-0 --broker validator-0:8883
    volumes: [*config, validator-0-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]
  keygen-validator-1:
    <<: *keygen
    command: keygen fedquorum.toml --name validator-1 --broker validator-1:8883
    volumes: [*config, validator-1-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]
  keygen-validator-2:
    <<: *keygen
    command: keygen fedquorum.toml --name validator-2 --broker validator-2:8883
    volumes: [*config, validator-2-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]
  keygen-validator-3:
    <<: *keygen
    command: keygen fedquorum.toml --name validator-3 --broker validator-3:8883
    volumes: [*config, validator-3-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]
  keygen-device-0:
    <<: *keygen
    command: keygen fedquorum.toml --name device-0
    volumes: [*config, device-0-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]
  keygen-device-1:
    <<: *keygen
    command: keygen fedquorum.toml --name device-1
    volumes: [*config, device-1-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]
  keygen-device-2:
    <<: *keygen
    command: keygen fedquorum.toml --name device-2
    volumes: [*config, device-2-keys:/home/fedquorum/keys, cards:/home/fedquorum/cards]

  genesis:
    <<: *container
    # Built here alone: services that build one image at once can collide on its name.
    build: .
    pull_policy: build
    network_mode: none
    command: genesis fedquorum.toml
    volumes: [*config, cards:/home/fedquorum/cards:ro, genesis:/home/fedquorum/genesis]
    depends_on:
      keygen-validator-0: {condition: service_completed_successfully}
      keygen-validator-1: {condition: service_completed_successfully}
      keygen-validator-2: {condition: service_completed_successfully}
      keygen-validator-3: {condition: service_completed_successfully}
      keygen-device-0: {condition: service_completed_successfully}
      keygen-device-1: {condition: service_completed_successfully}
      keygen-device-2: {condition: service_completed_successfully}

  validator-0:
    <<: *validator
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - validator-0-keys:/home/fedquorum/keys
      - validator-0-run:/home/fedquorum/run
  validator-1:
    <<: *validator
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - validator-1-keys:/home/fedquorum/keys
      - validator-1-run:/home/fedquorum/run
  validator-2:
    <<: *validator
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - validator-2-keys:/home/fedquorum/keys
      - validator-2-run:/home/fedquorum/run
  validator-3:
    <<: *validator
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - validator-3-keys:/home/fedquorum/keys
      - validator-3-run:/home/fedquorum/run
  device-0:
    <<: *device
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - device-0-keys:/home/fedquorum/keys
      - device-0-run:/home/fedquorum/run
  device-1:
    <<: *device
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - device-1-keys:/home/fedquorum/keys
      - device-1-run:/home/fedquorum/run
  device-2:
    <<: *device
    volumes:
      - *config
      - genesis:/home/fedquorum/genesis:ro
      - device-2-keys:/home/fedquorum/keys
      - device-2-run:/home/fedquorum/run

volumes:
  cards:
  genesis:
  validator-0-keys:
  validator-0-run:
  validator-1-keys:
  validator-1-run:
  validator-2-keys:
  validator-2-run:
  validator-3-keys:
  validator-3-run:
  device-0-keys:
  device-0-run:
  device-1-keys:
  device-1-run:
  device-2-keys:
  device-2-run:
