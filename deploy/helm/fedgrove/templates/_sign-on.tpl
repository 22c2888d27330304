{{/* The API's variables for single sign-on. */}}
{{- define "fedgrove.signOn" -}}
{{- $secret := .Values.secret.name -}}
{{- with .Values.signOn -}}
{{- if .issuer -}}
- name: FEDGROVE_OIDC_CLIENT_SECRET
  valueFrom:
    secretKeyRef:
      name: {{ .clientSecret.name | default $secret | quote }}
      key: {{ quote .clientSecret.key }}
{{- range $name, $value := dict
  "FEDGROVE_OIDC_ISSUER" .issuer
  "FEDGROVE_OIDC_CLIENT_ID" (required "signOn.issuer needs signOn.clientId." .clientId)
  "FEDGROVE_OIDC_SCOPES" .scopes
  "FEDGROVE_OIDC_GROUPS_CLAIM" .groupsClaim
  "FEDGROVE_OIDC_USER_GROUP" .userGroup
  "FEDGROVE_OIDC_ADMIN_GROUP" .adminGroup
  "FEDGROVE_PASSWORD_SIGN_IN" (toString .passwords)
}}
- { name: {{ $name }}, value: {{ quote $value }} }
{{- end }}
{{- else if or .clientId .userGroup .adminGroup (not .passwords) -}}
{{- fail "The other values of signOn need signOn.issuer." -}}
{{- end -}}
{{- end -}}
{{- end }}
