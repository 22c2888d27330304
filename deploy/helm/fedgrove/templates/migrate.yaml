{{- $own := list $ "migrate" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fedgrove.metadata" $own | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "fedgrove.selector" $own | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "fedgrove.pod" $own | nindent 6 }}
          args: [migrate]
