image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # Left empty, it is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the URL that leaves use. The HTTPRoute or the Ingress serves its host.
publicUrl: ""

secret:
  # Required: a Secret that exists already. The chart never sees what it holds.
  name: ""
  # Its key for each setting. `{name: other-secret, key: uri}` reads one from another Secret.
  keys:
    FEDGROVE_DATABASE_URL: { key: FEDGROVE_DATABASE_URL }
    FEDGROVE_BROKER_URL: { key: FEDGROVE_BROKER_URL }
    FEDGROVE_SECRET: { key: FEDGROVE_SECRET }
    # The Secret may lack these two, if serviceAccount gives pods an IAM role.
    FEDGROVE_STORAGE_ACCESS_KEY: { key: FEDGROVE_STORAGE_ACCESS_KEY }
    FEDGROVE_STORAGE_SECRET_KEY: { key: FEDGROVE_STORAGE_SECRET_KEY }
    # Only the migration job is given this one.
    FEDGROVE_ADMIN_API_KEY: { key: FEDGROVE_ADMIN_API_KEY }

storage:
  # Required, as in https://s3.eu-west-1.amazonaws.com.
  url: ""
  bucket: fedgrove
  region: us-east-1
  # auto, path or virtual: whether the bucket is named in the URL's path or in its host.
  addressing: ""
  # AES256 or aws:kms, to ask for server-side encryption. kmsKey names the key for aws:kms.
  encryption: ""
  kmsKey: ""

serviceAccount:
  # This makes two accounts with these annotations: NAME, and NAME-migrate for the migration.
  create: false
  # Without `create`, an account that exists already, which every pod then uses.
  name: ""
  annotations: {}

serverTls:
  # Refuse to reach PostgreSQL, RabbitMQ or S3 without TLS and a certificate that checks out.
  required: true
  # A Secret that holds your private CAs' certificates. Left empty, the public CAs are trusted.
  caSecret: ""
  caKey: ca.crt

# Single sign-on through OpenID Connect. Only the API's pods are given these.
signOn:
  # The provider's issuer, exactly. Left empty, there is no single sign-on.
  issuer: ""
  clientId: ""
  # Where the client secret is. Left empty, `name` is secret.name.
  clientSecret: { name: "", key: FEDGROVE_OIDC_CLIENT_SECRET }
  scopes: openid profile email
  groupsClaim: groups
  # Members of the first get an account with no role, and members of the second are admins.
  userGroup: ""
  adminGroup: ""
  # false turns passwords off.
  passwords: true

# Any other FEDGROVE_* or OTEL_* variables.
env: {}

# The addresses whose X-Forwarded-For is believed: those of your Gateway or ingress controller.
trustedProxies: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]

# A service stays under 250 MB, whatever the model's size. The rest of its limit is page cache.
api:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 512Mi }
  autoscaling: { enabled: false, maxReplicas: 8, cpuPercent: 80 }

aggregator:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 512Mi }
  # This one needs KEDA.
  autoscaling:
    enabled: false
    maxReplicas: 8
    # There is one replica for this many rounds that are being combined, or are ready to be.
    waitingLanes: 1

notifier:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 512Mi }
  autoscaling: { enabled: false, maxReplicas: 4, cpuPercent: 80 }

expiry-sweeper:
  replicas: 2
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 256Mi }

migrate:
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 256Mi }

# How long a stopping replica lets transfers finish. One that is cut short is sent again.
shutdownGraceSeconds: 60

# The most disk that a replica may use for bytes in transit. Left empty, there is no limit.
spoolSizeLimit: ""

httpRoute:
  # The Gateways to attach to, as in [{name: public, namespace: gateways, sectionName: https}].
  parentRefs: []
  # The longest that a request may take. 0s is no limit, which uploads and websockets need.
  # Left empty, it is not set, for a Gateway that does not support timeouts.
  timeout: 0s
  annotations: {}

ingress:
  # With auto, there is an Ingress unless httpRoute.parentRefs is given.
  enabled: auto
  className: ""
  # Left empty, the controller serves its own default certificate.
  tlsSecret: ""
  # Only ingress-nginx reads these. Give another controller its own, for large and slow uploads.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "300"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "300"
    # Its lines would hold tickets and download links.
    nginx.ingress.kubernetes.io/enable-access-log: "false"

networkPolicy:
  enabled: true
  # Who may reach the API and the notifier. Left empty, anyone. No one may reach the others.
  from: []
  # Where a pod may connect, besides DNS. Left empty, any address, on these ports alone.
  to: []
  # PostgreSQL, PgBouncer, RabbitMQ, S3 and OTLP. The port of storage.url is added.
  ports: [5432, 6432, 5671, 443, 4318]
  # Where the API may also connect for single sign-on, on 443 and the issuer's port. Left empty,
  # it is the same as `to`.
  signOnTo: []

# The alert rules, as a PrometheusRule for the Prometheus Operator.
alerts:
  enabled: false
  labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
