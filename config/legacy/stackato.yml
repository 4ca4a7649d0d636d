# The settings of Stackato's router. They do not name the bus, so add --nats.
client_inactivity_timeout: 600
backend_inactivity_timeout: 2400
prevent_x_spoofing: true
session_affinity: true
x_frame_options: SAMEORIGIN
cluster_endpoint_aliases:
  - api.example.com

# ssl:
#   cert_file_path: /etc/ssl/certs/stackato.crt
#   key_file_path: /etc/ssl/private/stackato.key
ssl/cipher_suite: RC4-SHA:AES128-SHA:HIGH:!aNULL:!MD5

acl:
  enabled: true
  use_x_forwarded_for: false
  rules:
    - deny 10.9.0.0/16
    - allow 10.0.0.0/8
    - allow 127.0.0.1
    - deny all
