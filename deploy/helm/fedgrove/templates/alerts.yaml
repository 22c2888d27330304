{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "fedgrove.metadata" (list $ "alerts") | nindent 2 }}
    {{- range $name, $value := .Values.alerts.labels }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
