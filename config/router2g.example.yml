# yaml-language-server: $schema=router2g.schema.json
# Every setting, with its default. Those with no fixed default are commented out, with an example.
# Check a file with `router2g config check FILE`. docs/configuration.md is the reference.
router2g: 1

# bind: 10.0.0.2 # all addresses unless set
port: 8080
http: true # false serves TLS alone
# local_address: 10.0.0.2 # the address that the router gives as its own
backlog: 65535
workers: auto # one for each core that the process may use
transport: auto # native, or portable if the addon is missing
io_uring: true

# state_dir: /var/lib/router2g
# control_group: deploy
# pid_file: /run/router2g.pid

access_log: stdout # or a file, or off
log_level: info
log: # the access log's
  format: json # or gorouter or "2012"
  fields: [] # such as backend_time
  headers: [] # of the request
  redact_query: none # or all or hash
  client_address: true
  forwarded_for: true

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
#   client_public_ca: false
#   redirect: false
#   redirect_port: 443 # the TLS port unless set
#   hsts: off # or a duration, such as 365d
#   hsts_subdomains: false
#   hsts_preload: false
forwarded_client_cert: auto # or always_forward, forward or sanitize_set

# backend_tls:
#   ca: /etc/router2g/apps-ca.pem # those that Node trusts unless set
#   public_ca: false # true keeps those beside ca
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
  announce_password: false # true gives it to every app on the bus
  # routes_port: 8083
  http: true
  health_only: false
  # tls_port: 8444
  # tls_cert: /etc/router2g/status.pem
  # tls_key: /etc/router2g/status.key

metrics:
  max_routes: 500

component:
  index: 0
  announce: true
  varz: gorouter # or "2012"
  expose_all_apps: false
  active_apps_interval: off

probe:
  user_agent: HTTP-Monitor/1.1 # or off
  hostless: false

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
#   - uri: app.test/admin
#     targets: unix:/run/admin.sock
#     strip_prefix: true
#     host: admin.internal
#     request_headers: { set: { X-Tenant: shop } }
#     response_headers: { remove: [Server] }
#     timeouts: { response: 30s }
#     request_body: 1MiB
#     access: { allow: [10.0.0.0/8] }
#   - "*=127.0.0.1:4000" # whatever no other route takes
route_ttl: 120s
unregister_grace: 30s # or never
saved_routes_ttl: 15m
empty_route_time: 0s
expired_route_time: 5m
evicted_route_time: 5m
forbidden_backends: [169.254.0.0/16, "fe80::/10"]
segments:
  mode: all # or segments or shared-and-segments
  names: []
dns_refresh: 10s
bus:
  max_message: 1MiB
  max_names: 10000
  backend_http2: always # or tls or never
  backend_tls: true
  announce_interval: 30s
  expire_while_down: false
  tls: false
  # heartbeat: 20s # a third of route_ttl, and at most 20s, unless set
  # user: router
  # password: better given as ROUTER2G_BUS_PASSWORD
  # token: in place of a user and a password
  # credentials: /etc/router2g/router.creds
  # ca: /etc/router2g/bus-ca.pem
  # cert: /etc/router2g/bus.pem
  # key: /etc/router2g/bus.key

# warmup: 20s # one heartbeat with a bus, else 0s
shut_during_warmup: false
drain_wait: 0s
drain_timeout: 30s # for a stop, and for every other drain
hung_worker_time: 30s # or off

upgrade:
  deadline: 1h # for WebSockets that cannot move
  move_tls: true

health_checks:
  interval: off # or a duration, such as 5s
  timeout: 2s
  # path: /health # a check only connects unless set
  failures: 3
  successes: 1

# trusted_proxies: [10.0.0.0/24]
# proxy_protocol: [10.0.0.0/24] # these must send a PROXY header
forwarded_proto: auto # or sanitize or https
strip_host_port: false
refuse_client_host: false
timeout_status: 504
balancing: round-robin
# zone: z1
prefer_zone: false
attempts: 3
rest: 30s
idle_connections: 1024
source_addresses: [] # such as [10.0.0.2, 10.0.0.3]
slow_start: 0s

pings: # on quiet WebSockets
  interval: 30s # or off
  timeout: 30s

sticky:
  cookies: [JSESSIONID] # or none
  by_address: false # true pins to static routes' targets too
  secure: false
  negotiate: false

tracing:
  b3: false
  w3c: false
  # w3c_tenant: shop
  # key: better given as ROUTER2G_TRACING_KEY

route_services:
  # secret: better given as ROUTER2G_ROUTE_SERVICES_SECRET
  # previous_secret: still accepted while a new one spreads
  timeout: 60s
  recommend_https: false
  strict: false
  hairpin: false
  websockets: true
  attempts: 3
  verify: true
  # cert: services.pem # shown to services that ask; they never see backend_tls.cert
  # key: services.key

access:
  allow: [] # empty lets in all who are not denied
  deny: []
  use_forwarded_for: true

keep_headers: [] # names that pass although a request's Connection lists them
request_headers:
  remove: []
  set: {} # such as { X-Real-IP: "{{client}}" }
  add: {}
response_headers:
  remove: []
  set: {}
  add: {} # such as { X-Frame-Options: DENY }, unless the app sent one

gzip:
  enabled: false
  level: 2
  min_length: 1KiB
  types: [text/*, application/json, application/javascript, application/x-javascript, application/xml, +json, +xml]

# error_pages: /etc/router2g/errors

limits:
  request_head: 64KiB
  request_fields: 256
  response_head: 64KiB
  response_fields: 0
  streams: 128
  control_frames: 1000
  spdy_connections: 1000
  request_body: off
  endpoint_requests: 0 # no limit, here and below
  client_connections: 0
  client_rate: 0 # requests a second
  client_burst: 0 # one second's worth
  route_connections: 0
  route_rate: 0
  route_burst: 0

timeouts:
  request_head: 15s
  client: 60s
  half_closed: 1s
  client_idle: 90s
  connect: 3s
  backend_handshake: 0s
  attempt: off
  # attempt_http1: 60s
  # attempt_http2: off
  response: 900s
  backend_idle: 4s
  next_endpoint: 0s
