{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  # The alert rules look for job="atlas-router". By default the job would be NAMESPACE/RELEASE.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
