{{- range $component := list "api" "notifier" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fedgrove.metadata" (list $ $component) | nindent 2 }}
spec:
  selector:
    {{- include "fedgrove.selector" (list $ $component) | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname | lower }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "fedgrove.metadata" (list $ "gateway") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if hasPrefix "https://" .Values.publicUrl }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range $route := list (list "/api/v1/ws" "notifier") (list "/" "api") }}
          - path: {{ first $route }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "fedgrove.name" (list $ (last $route)) }}
                port: { name: http }
          {{- end }}
{{- end }}
