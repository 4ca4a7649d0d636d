# Every setting, with its default. Those with no fixed default are commented out, with an example.
# Check a file with `router2g config check FILE`. docs/configuration.md is the reference.
router2g: 1

# bind: 10.0.0.2 # all addresses unless set
port: 8080
backlog: 65535
workers: auto # one for each core that the process may use
transport: auto # native, or portable if the addon is missing

# state_dir: /var/lib/router2g
# control_group: deploy

access_log: stdout # or a file, or off
log_level: info

# tls:
#   cert: /etc/router2g/chain.pem
#   key: /etc/router2g/key.pem
#   port: 8443
#   ticket_rotation: 1h

status:
  bind: 127.0.0.1
  port: 8082
  # user: monitor
  # password: better given as ROUTER2G_STATUS_PASSWORD

# Where routes come from: the bus, this file, `router2g route add` and `router2g register`.
# nats: [nats://10.0.0.11:4222, nats://10.0.0.12:4222]
# routes:
#   - app.test=127.0.0.1:3000
#   - uri: app.test/api
#     targets: [10.0.1.5:4000, api.internal:4000]
#     balancing: least-connection
route_ttl: 120s
dns_refresh: 10s
bus:
  max_message: 1MiB
  max_names: 10000
  announce_interval: 30s
  expire_while_down: false

# warmup: 20s # one heartbeat with a bus, else 0s
drain_wait: 0s
drain_timeout: 30s

# trusted_proxies: [10.0.0.0/24]
balancing: round-robin
attempts: 3
rest: 30s
idle_connections: 1024

limits:
  request_head: 64KiB
  request_fields: 256
  response_head: 64KiB

timeouts:
  request_head: 15s
  client: 60s
  half_closed: 1s
  client_idle: 90s
  connect: 3s
  response: 900s
  backend_idle: 4s
