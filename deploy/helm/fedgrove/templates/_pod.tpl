{{/* A pod's spec, ending inside its one container. Takes (list $ "component"). */}}
{{- define "fedgrove.pod" -}}
{{- $component := last . -}}
{{- with first . -}}
{{- $secret := .Values.secret.name -}}
# No pod calls the Kubernetes API. For an IAM role, EKS mounts a separate token.
automountServiceAccountToken: false
{{- with include "fedgrove.serviceAccount" (list . $component) }}
serviceAccountName: {{ quote . }}
{{- end }}
# A Service named fedgrove would otherwise set FEDGROVE_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
volumes:
  - name: spools
    emptyDir: { {{- with .Values.spoolSizeLimit }} sizeLimit: {{ quote . }} {{ end -}} }
  {{- if .Values.serverTls.caSecret }}
  - name: ca
    secret:
      secretName: {{ quote .Values.serverTls.caSecret }}
      items: [{ key: {{ quote .Values.serverTls.caKey }}, path: ca.crt }]
  {{- end }}
containers:
  - name: {{ $component }}
    image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
    resources: {{ toJson (get .Values $component).resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - { name: spools, mountPath: /tmp }
      {{- if .Values.serverTls.caSecret }}
      - { name: ca, mountPath: /etc/fedgrove, readOnly: true }
      {{- end }}
    env:
      {{- range $name, $source := .Values.secret.keys }}
      {{- if or (eq $component "migrate") (not (hasPrefix "FEDGROVE_ADMIN_" $name)) }}
      - name: {{ quote $name }}
        valueFrom:
          secretKeyRef:
            name: {{ $source.name | default $secret | quote }}
            key: {{ quote $source.key }}
            {{- if has $name (list "FEDGROVE_STORAGE_ACCESS_KEY" "FEDGROVE_STORAGE_SECRET_KEY") }}
            optional: true
            {{- end }}
      {{- end }}
      {{- end }}
      {{- if eq $component "api" }}
      {{- include "fedgrove.signOn" . | nindent 6 }}
      {{- end }}
      {{- range $name, $value := include "fedgrove.settings" . | fromJson }}
      - name: {{ quote $name }}
        {{- /* As text, a large number would be written 1e+09. */}}
        value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
      {{- end }}
{{- end }}
{{- end }}

{{- define "fedgrove.settings" -}}
{{- $tls := .Values.serverTls -}}
{{- if and $tls.required (not (hasPrefix "https://" .Values.storage.url)) -}}
{{- fail "storage.url is plain HTTP; use https://, or set serverTls.required to false." -}}
{{- end -}}
{{- $settings := dict
  "FEDGROVE_PUBLIC_URL" (trimSuffix "/" .Values.publicUrl)
  "FEDGROVE_STORAGE_URL" .Values.storage.url
  "FEDGROVE_STORAGE_BUCKET" .Values.storage.bucket
  "FEDGROVE_STORAGE_REGION" .Values.storage.region
  "FEDGROVE_REQUIRE_TLS" $tls.required
  "FEDGROVE_SHUTDOWN_GRACE_S" .Values.shutdownGraceSeconds
  "FORWARDED_ALLOW_IPS" (join "," .Values.trustedProxies)
-}}
{{- range $name, $value := dict
  "FEDGROVE_STORAGE_ADDRESSING" .Values.storage.addressing
  "FEDGROVE_STORAGE_ENCRYPTION" .Values.storage.encryption
  "FEDGROVE_STORAGE_KMS_KEY" .Values.storage.kmsKey
-}}
{{- if $value -}}
{{- $_ := set $settings $name $value -}}
{{- end -}}
{{- end -}}
{{- if $tls.caSecret -}}
{{- $_ := set $settings "SSL_CERT_FILE" "/etc/fedgrove/ca.crt" -}}
{{- end -}}
{{- toJson (mergeOverwrite $settings .Values.env) -}}
{{- end }}
