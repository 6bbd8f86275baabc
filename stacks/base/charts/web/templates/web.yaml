{{- $live := lookup "v1" "Secret" .Release.Namespace .Release.Name -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  SESSION_KEY: {{ dig "data" "SESSION_KEY" (randAlphaNum 32 | b64enc) $live | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
        - name: web
          env: [{name: GREETING, value: {{ .Values.greeting | quote }}}]
          envFrom: [{secretRef: {name: {{ .Release.Name }}}}]
          {{- include "web.container" . | nindent 10 }}
