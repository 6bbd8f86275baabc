apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: portal
  namespace: platform
data:
  greeting: Welcome to the platform
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
  namespace: platform
spec:
  replicas: 2
  selector:
    matchLabels: {app: portal}
  template:
    metadata:
      labels: {app: portal}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: portal
          image: example.com/portal:1.0
          envFrom:
            - configMapRef: {name: portal}
          ports:
            - containerPort: 8080
          resources:
            requests: {cpu: 0.1, memory: 64Mi}
            limits: {cpu: 0.5, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: portal
  namespace: platform
spec:
  selector: {app: portal}
  ports:
    - {port: 80, targetPort: 8080}
