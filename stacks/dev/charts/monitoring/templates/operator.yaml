apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-operator
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}-operator}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-operator}
    spec:
      containers:
        - name: operator
          image: {{ printf "%s:%v" .Values.image.repository .Values.image.tag | quote }}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
