# yaml-language-server: $schema=router2g.schema.json
# The settings that most routers need. docs/settings.md has them all.
# Check a file with `router2g config check FILE`.
router2g: 1

port: 8080
access_log: stdout # or a file, or off

# tls:
#   port: 8443
#   cert: /etc/router2g/chain.pem
#   key: /etc/router2g/key.pem
#   redirect: true

# Apps register their routes on this bus.
# nats: [nats://10.0.0.11:4222, nats://10.0.0.12:4222]

# These routes never expire.
# routes:
#   - app.test=127.0.0.1:3000
#   - uri: app.test/api
#     targets: [10.0.1.5:4000, api.internal:4000]
#     strip_prefix: true

# The load balancers in front, whose X-Forwarded-* headers are believed.
# trusted_proxies: [10.0.0.0/24]

# Health checks, metrics and the dashboard.
status:
  bind: 127.0.0.1
  port: 8082
