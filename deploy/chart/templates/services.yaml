{{- range $suffix := list "" "-headless" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}{{ $suffix }}
spec:
  {{- if $suffix }}
  clusterIP: None
  {{- end }}
  selector: {{- include "selector" $ | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, appProtocol: grpc }
    - { name: http, port: 8080 }
{{- end }}
