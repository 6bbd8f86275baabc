# Requires the ServiceMonitor CRD of the monitoring chart.
apiVersion: monitoring.example.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}-webhook
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}-webhook}
  endpoints: [{port: metrics}]
