# A file of Cloud Foundry's 2012 router. Try `router2g config check` on it; docs/migrating.md explains the result.
---
port: 2222
inet: 0.0.0.0
sock: /tmp/router.sock

mbus: nats://nats:example-bus-password@10.0.16.11:4222/
local_route: 127.0.0.1
index: 1
pid: /var/vcap/sys/run/router/router.pid

logging:
  level: info
  file: /var/vcap/sys/log/router/router.log

status:
  port: 8080
  user: monitor
  password: 007
  expose_all_apps: true

enable_nonprod_apps: true
flush_apps_interval: 45
