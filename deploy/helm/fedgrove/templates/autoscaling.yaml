{{- range $component := list "api" "notifier" "aggregator" }}
{{- $own := list $ $component }}
{{- $values := get $.Values $component }}
{{- if $values.autoscaling.enabled }}
{{- if gt (int $values.replicas) (int $values.autoscaling.maxReplicas) }}
{{- fail (printf "%s.replicas is over %s.autoscaling.maxReplicas; raise that." $component $component) }}
{{- end }}
{{- if ne $component "aggregator" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "fedgrove.metadata" $own | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "fedgrove.name" $own }} }
  minReplicas: {{ $values.replicas }}
  maxReplicas: {{ $values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ $values.autoscaling.cpuPercent }} }
{{- else }}
{{- $broker := $.Values.secret.keys.FEDGROVE_BROKER_URL }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "fedgrove.metadata" $own | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ include "fedgrove.name" $own }} }
  # Never 0: it is the aggregators that declare the queues.
  minReplicaCount: {{ $values.replicas }}
  maxReplicaCount: {{ $values.autoscaling.maxReplicas }}
  triggers:
    {{- range list "small" "large" }}
    - type: rabbitmq
      authenticationRef: { name: {{ include "fedgrove.name" $own }} }
      metadata:
        protocol: amqp
        queueName: fedgrove.lane.{{ . }}
        mode: QueueLength
        value: {{ $values.autoscaling.waitingLanes | quote }}
    {{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "fedgrove.metadata" $own | nindent 2 }}
spec:
  secretTargetRef:
    - parameter: host
      name: {{ $broker.name | default $.Values.secret.name | quote }}
      key: {{ quote $broker.key }}
    {{- if $.Values.serverTls.caSecret }}
    - parameter: ca
      name: {{ quote $.Values.serverTls.caSecret }}
      key: {{ quote $.Values.serverTls.caKey }}
    - { parameter: tls, name: {{ include "fedgrove.name" (list $ "keda") }}, key: tls }
---
# KEDA uses the CA only if told to, and takes that word only from a Secret.
apiVersion: v1
kind: Secret
metadata:
  {{- include "fedgrove.metadata" (list $ "keda") | nindent 2 }}
stringData: { tls: enable }
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
