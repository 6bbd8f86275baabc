apiVersion: monitoring.example.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}-apiserver
spec:
  namespaceSelector: {matchNames: [default]}
  selector:
    matchLabels: {component: apiserver}
  endpoints: [{port: https}]
