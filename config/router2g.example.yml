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
#   certificates: # more, chosen by the name that a client asks for
#     - { cert: shop.crt, key: shop.key }
#   directory: /etc/letsencrypt/live
#   port: 8443
#   ticket_rotation: 1h
#   min_version: "1.2"
#   ciphers: ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256
#   client_auth: none # or request or require, with client_ca
#   client_ca: /etc/router2g/clients-ca.pem
#   redirect: false
#   redirect_port: 443 # the TLS port unless set
#   hsts: off # or a duration, such as 365d
#   hsts_subdomains: false
#   hsts_preload: false
forwarded_client_cert: auto # or always_forward, forward or sanitize_set

# backend_tls:
#   ca: /etc/router2g/apps-ca.pem # those that Node trusts unless set
#   cert: /etc/router2g/client.pem
#   key: /etc/router2g/client.key

http2: true
http2_websockets: false
spdy: true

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
#   - uri: grpc.app.test
#     targets: https://10.0.1.6:8443
#     protocol: http2
#     server_name: grpc.internal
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
# proxy_protocol: [10.0.0.0/24] # these must send a PROXY header
balancing: round-robin
attempts: 3
rest: 30s
idle_connections: 1024

limits:
  request_head: 64KiB
  request_fields: 256
  response_head: 64KiB
  streams: 128
  control_frames: 1000
  spdy_connections: 1000

timeouts:
  request_head: 15s
  client: 60s
  half_closed: 1s
  client_idle: 90s
  connect: 3s
  response: 900s
  backend_idle: 4s
