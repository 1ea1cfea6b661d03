apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  pool.toml: {{ required "give the pool: --set-file pool=pool.toml" .Values.pool | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selector" . | nindent 8 }}
      annotations:
        checksum/pool: {{ sha256sum .Values.pool }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      {{- $grace := required "set graceSeconds" .Values.graceSeconds | int }}
      # The pause before SIGTERM takes 5 seconds, and closing connections and writing the last spend up to 25.
      terminationGracePeriodSeconds: {{ add $grace 30 }}
      containers:
        - name: router
          args:
            - serve
            - --pool=/etc/atlas-router/pool.toml
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:8080
            - --metrics=0.0.0.0:9464
            - --grace={{ $grace }}
            - --log-format=json
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          envFrom:
            - secretRef: { name: {{ .Values.secret }} }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8080 }
            # It asks for no key, so no Service has it.
            - { name: metrics, containerPort: 9464 }
          # Admin is serving even before there is a profile. The server as a whole is not.
          startupProbe:
            grpc: { port: 50051, service: atlas.router.v1.Admin }
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            grpc: { port: 50051, service: atlas.router.v1.Admin }
            timeoutSeconds: 5
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 5
          # Lets the pod leave the Service before it starts to refuse requests.
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } }
          resources: {{ toJson .Values.resources }}
          {{- include "container" . | nindent 10 }}
      {{- include "pod" . | nindent 6 }}
