{{- define "labels" -}}
app.kubernetes.io/name: atlas-router
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "selector" -}}
{{ include "labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "container" -}}
image: {{ .Values.image | quote }}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
volumeMounts:
  - { name: pool, mountPath: /etc/atlas-router }
  - { name: scratch, mountPath: /home/atlas, subPath: home }
  - { name: scratch, mountPath: /tmp, subPath: tmp }
{{- end }}

{{- define "pod" -}}
{{- with .Values.imagePullSecrets -}}
imagePullSecrets: {{ toJson . }}
{{ end -}}
automountServiceAccountToken: false
securityContext: { fsGroup: 10001 }
volumes:
  - { name: pool, configMap: { name: {{ .Release.Name }} } }
  - { name: scratch, emptyDir: {} }
{{- end }}
