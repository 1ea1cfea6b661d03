{{- if .Values.reprofile.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .Release.Name }}-reprofile
spec:
  schedule: {{ quote .Values.reprofile.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A second try would have a budget of its own.
      backoffLimit: 0
      template:
        metadata:
          labels: {{- include "labels" . | nindent 12 }}
        spec:
          restartPolicy: Never
          containers:
            - name: reprofile
              command: [sh, -c, {{ .Files.Get "reprofile.sh" | quote }}]
              envFrom: [{ secretRef: { name: {{ .Values.secret }} } }]
              env:
                - { name: SERVER, value: "{{ .Release.Name }}:50051" }
                - { name: POOL, value: /etc/atlas-router/pool.toml }
                - { name: DAYS, value: {{ quote .Values.reprofile.days }} }
                - { name: MAX_COST, value: {{ required "set reprofile.maxCost, the dollars that a run may spend" .Values.reprofile.maxCost | quote }} }
                - { name: JUDGE, value: {{ default "" .Values.reprofile.judge | quote }} }
                - { name: LOG, value: {{ empty .Values.reprofile.logClaim | ternary "" "/log/learned.jsonl" | quote }} }
                - { name: COLLECTED, value: {{ empty .Values.reprofile.claim | ternary "" "/data/collected.jsonl" | quote }} }
                - name: ATLAS_API_KEY
                  valueFrom:
                    secretKeyRef: { name: {{ .Values.secret }}, key: ATLAS_ADMIN_KEY, optional: true }
              resources: {{ toJson .Values.reprofile.resources }}
              {{- include "container" . | nindent 14 }}
                {{- if .Values.reprofile.claim }}
                - { name: data, mountPath: /data, readOnly: true }
                {{- end }}
                {{- if .Values.reprofile.logClaim }}
                - { name: log, mountPath: /log }
                {{- end }}
          {{- include "pod" . | nindent 10 }}
            {{- with .Values.reprofile.claim }}
            - { name: data, persistentVolumeClaim: { claimName: {{ . }} } }
            {{- end }}
            {{- with .Values.reprofile.logClaim }}
            - { name: log, persistentVolumeClaim: { claimName: {{ . }} } }
            {{- end }}
{{- end }}
