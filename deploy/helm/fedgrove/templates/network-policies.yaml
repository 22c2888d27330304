{{- if .Values.networkPolicy.enabled }}
{{- $storage := urlParse .Values.storage.url }}
{{- $storagePort := regexFind ":[0-9]+$" $storage.host | trimPrefix ":" | default (ternary "443" "80" (eq $storage.scheme "https")) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fedgrove.metadata" (list $ "pods") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fedgrove.release" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    - to: {{ toJson .Values.networkPolicy.to }}
      ports:
        {{- range append (toStrings .Values.networkPolicy.ports) $storagePort | uniq }}
        - { port: {{ . }}, protocol: TCP }
        {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fedgrove.metadata" (list $ "gateway") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fedgrove.release" . | nindent 6 }}
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [api, notifier] }
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.from }}
      ports:
        - { port: 8000, protocol: TCP }
{{- end }}
