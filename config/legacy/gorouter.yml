# A gorouter.yml as a platform deploys it, but for its certificates. docs/migrating.md explains how it is read.
---
port: 80
index: 2
zone: z1
go_max_procs: -1
pid_file: /var/vcap/sys/run/gorouter/gorouter.pid
debug_addr: 127.0.0.1:17002

status:
  port: 8080
  user: router-status
  pass: example-status-password
  enable_deprecated_varz_healthz_endpoints: true
  routes:
    port: 8082

nats:
  hosts:
    - hostname: 10.0.16.11
      port: 4222
    - hostname: 10.0.16.12
      port: 4222
  user: nats
  pass: example-bus-password

logging:
  level: info
  syslog: vcap.gorouter
  loggregator_enabled: true
  redact_query_params: hash
  extra_access_log_fields: [backend_time]
access_log:
  file: /var/vcap/sys/log/gorouter/access.log
extra_headers_to_log: [X-Tenant]

tracing:
  enable_zipkin: true
  enable_w3c: false
  w3c_tenant_id: ""
trace_key: 22

droplet_stale_threshold: 120s
prune_stale_droplets_interval: 30s
publish_active_apps_interval: 0s
start_response_delay_interval: 20s
suspend_pruning_if_nats_unavailable: true
empty_pool_response_code_503: true
empty_pool_timeout: 1m30s
routing_table_sharding_mode: shared-and-segments
isolation_segments: [payments]

balancing_algorithm: least-connection
balancing_algorithm_az_preference: locally-optimistic
endpoint_timeout: 900s
drain_wait: 20s
disable_keep_alives: false
max_idle_conns_per_host: 100
backends:
  max_conns: 500
  max_attempts: 3

enable_ssl: false
sanitize_forwarded_proto: false
force_forwarded_proto_https: false
sticky_session_cookie_names: [JSESSIONID, SESSION]
secure_cookies: true
http_rewrite:
  responses:
    add_headers_if_not_present:
      - name: X-Content-Type-Options
        value: nosniff
    remove_headers:
      - name: X-Powered-By

route_services_secret: example-service-secret
route_services_secret_decrypt_only: ""
route_services_recommend_https: true
route_services:
  max_attempts: 3

oauth:
  token_endpoint: uaa.example.com
  client_name: gorouter
  client_secret: example-oauth-secret
