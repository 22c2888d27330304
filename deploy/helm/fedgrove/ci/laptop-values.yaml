# For the throwaway servers of deploy/helm/laptop-servers.yaml, reached by `kubectl port-forward`.
image:
  repository: fedgrove
  pullPolicy: Never
publicUrl: http://localhost:8642
secret:
  name: fedgrove
storage:
  url: http://minio:9000
serverTls:
  required: false
api: &small
  replicas: 1
  resources:
    requests: { cpu: 50m }
aggregator: *small
notifier: *small
expiry-sweeper: *small
ingress:
  enabled: false
networkPolicy:
  ports: [5432, 5672]
