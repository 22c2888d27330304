{{- if .Values.networkPolicy.enabled }}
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
    {{- include "fedgrove.egress" . | nindent 4 }}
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
{{- with (.Values.signOn).issuer }}
---
# The API fetches the sign-on provider's keys, and exchanges codes with it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fedgrove.metadata" (list $ "sign-on") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fedgrove.selector" (list $ "api") | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - to: {{ toJson ($.Values.networkPolicy.signOnTo | default $.Values.networkPolicy.to) }}
      ports:
        {{- range list "443" (regexFind ":[0-9]+$" (urlParse .).host | trimPrefix ":") | compact | uniq }}
        - { port: {{ . }}, protocol: TCP }
        {{- end }}
{{- end }}
{{- if .Values.aggregator.autoscaling.enabled }}
---
# KEDA may run in any namespace. A sweeper serves only its health and a count of rounds.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fedgrove.metadata" (list $ "keda") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fedgrove.selector" (list $ "expiry-sweeper") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: [{ namespaceSelector: {} }]
      ports:
        - { port: 8000, protocol: TCP }
{{- end }}
---
# During an upgrade the migration runs under the previous policy, which may not allow a new server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fedgrove.metadata" (list $ "migrate") | nindent 2 }}
  annotations:
    {{- include "fedgrove.beforeMigration" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fedgrove.selector" (list $ "migrate") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- include "fedgrove.egress" . | nindent 4 }}
{{- end }}
