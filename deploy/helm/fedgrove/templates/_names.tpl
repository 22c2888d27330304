{{/* Those that name a component take (list $ "component"). */}}

{{- define "fedgrove.name" -}}
{{- $release := (first .).Release.Name -}}
{{- $base := ternary $release (printf "%s-fedgrove" $release) (contains "fedgrove" $release) -}}
{{ $base | trunc 48 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "fedgrove.release" -}}
app.kubernetes.io/name: fedgrove
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fedgrove.selector" -}}
{{ include "fedgrove.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fedgrove.metadata" -}}
{{- $root := first . -}}
name: {{ include "fedgrove.name" . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "fedgrove.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}
