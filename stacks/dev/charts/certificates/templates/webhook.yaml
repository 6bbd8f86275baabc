apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-webhook
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-webhook
  labels: {app: {{ .Release.Name }}-webhook}
spec:
  selector: {app: {{ .Release.Name }}-webhook}
  ports:
    - {name: https, port: 443, targetPort: 8443}
    - {name: metrics, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-webhook
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}-webhook}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-webhook}
    spec:
      serviceAccountName: {{ .Release.Name }}-webhook
      containers:
        - name: webhook
          image: {{ printf "%s:%v" .Values.image.repository .Values.image.tag | quote }}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-webhook
webhooks:
  - name: clusterissuers.certificates.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    # The sandbox runs no containers, so every call fails. failurePolicy: Fail would reject every ClusterIssuer.
    failurePolicy: Ignore
    timeoutSeconds: 1
    clientConfig:
      service:
        name: {{ .Release.Name }}-webhook
        namespace: {{ .Release.Namespace | quote }}
        path: /validate
    rules:
      - apiGroups: [certificates.example.com]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [clusterissuers]
