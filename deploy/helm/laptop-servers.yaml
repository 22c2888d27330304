# PostgreSQL, RabbitMQ and MinIO for trying the chart. Their data goes with their pods.
apiVersion: apps/v1
kind: Deployment
metadata: { name: postgres }
spec:
  selector: { matchLabels: { app: postgres } }
  template:
    metadata: { labels: { app: postgres } }
    spec:
      enableServiceLinks: false
      containers:
        - name: postgres
          image: postgres:18.7-bookworm
          readinessProbe: { tcpSocket: { port: 5432 }, periodSeconds: 2 }
          env:
            - { name: POSTGRES_USER, value: fedgrove }
            - name: POSTGRES_PASSWORD
              valueFrom: { secretKeyRef: { name: fedgrove, key: POSTGRES_PASSWORD } }
---
apiVersion: v1
kind: Service
metadata: { name: postgres }
spec:
  selector: { app: postgres }
  ports: [{ port: 5432 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: rabbitmq }
spec:
  selector: { matchLabels: { app: rabbitmq } }
  template:
    metadata: { labels: { app: rabbitmq } }
    spec:
      enableServiceLinks: false
      containers:
        - name: rabbitmq
          image: rabbitmq:4.4.1-alpine
          readinessProbe: { tcpSocket: { port: 5672 }, periodSeconds: 2 }
          env:
            - { name: RABBITMQ_DEFAULT_USER, value: fedgrove }
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: { secretKeyRef: { name: fedgrove, key: RABBITMQ_PASSWORD } }
---
apiVersion: v1
kind: Service
metadata: { name: rabbitmq }
spec:
  selector: { app: rabbitmq }
  ports: [{ port: 5672 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: minio }
spec:
  selector: { matchLabels: { app: minio } }
  template:
    metadata: { labels: { app: minio } }
    spec:
      enableServiceLinks: false
      containers:
        - name: minio
          image: pgsty/silo:RELEASE.2026-11-12T00-00-00Z
          args: [server, --no-compat, /data]
          readinessProbe: { tcpSocket: { port: 9000 }, periodSeconds: 2 }
          env:
            - { name: MINIO_UPDATE, value: "off" }
            - name: MINIO_ROOT_USER
              valueFrom: { secretKeyRef: { name: fedgrove, key: FEDGROVE_STORAGE_ACCESS_KEY } }
            - name: MINIO_ROOT_PASSWORD
              valueFrom: { secretKeyRef: { name: fedgrove, key: FEDGROVE_STORAGE_SECRET_KEY } }
---
apiVersion: v1
kind: Service
metadata: { name: minio }
spec:
  selector: { app: minio }
  ports: [{ port: 9000 }]
