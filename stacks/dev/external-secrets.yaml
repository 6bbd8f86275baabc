# A fake External Secrets Operator install bundle, written for the dev stack. It has the same kinds and names
# as upstream's, but two minimal CRDs instead of twenty or more, and an image that does not exist.
# docs/external-secrets.md shows how to pin a real release.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: externalsecrets.external-secrets.io
  labels: {external-secrets.io/component: controller}
spec:
  group: external-secrets.io
  names: {kind: ExternalSecret, plural: externalsecrets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secretstores.external-secrets.io
  labels: {external-secrets.io/component: controller}
spec:
  group: external-secrets.io
  names: {kind: SecretStore, plural: secretstores}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: external-secrets-controller
  labels: {app.kubernetes.io/name: external-secrets}
rules:
  - apiGroups: [external-secrets.io]
    resources: [externalsecrets, secretstores, externalsecrets/status, secretstores/status]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: external-secrets-view
  labels: {app.kubernetes.io/name: external-secrets}
rules:
  - apiGroups: [external-secrets.io]
    resources: [externalsecrets, secretstores]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: external-secrets-edit
  labels: {app.kubernetes.io/name: external-secrets}
rules:
  - apiGroups: [external-secrets.io]
    resources: [externalsecrets, secretstores]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: external-secrets-servicebindings
  labels: {app.kubernetes.io/name: external-secrets}
rules:
  - apiGroups: [external-secrets.io]
    resources: [externalsecrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: external-secrets-controller
  labels: {app.kubernetes.io/name: external-secrets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: external-secrets-controller}
subjects:
  - {kind: ServiceAccount, name: external-secrets, namespace: external-secrets}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: external-secrets
  namespace: external-secrets
  labels: {app.kubernetes.io/name: external-secrets}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: external-secrets
  namespace: external-secrets
  labels: {app.kubernetes.io/name: external-secrets}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: external-secrets}
  template:
    metadata:
      labels: {app.kubernetes.io/name: external-secrets}
    spec:
      serviceAccountName: external-secrets
      containers:
        - {name: main, image: "example.com/external-secrets:stand-in"}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: external-secrets-webhook
  namespace: external-secrets
  labels: {app.kubernetes.io/name: external-secrets-webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: external-secrets-webhook
  namespace: external-secrets
  labels: {app.kubernetes.io/name: external-secrets-webhook}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: external-secrets-webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: external-secrets-webhook}
    spec:
      serviceAccountName: external-secrets-webhook
      containers:
        - {name: main, image: "example.com/external-secrets:stand-in"}
---
apiVersion: v1
kind: Secret
metadata:
  name: external-secrets-webhook
  namespace: external-secrets
  labels: {app.kubernetes.io/name: external-secrets-webhook}
---
apiVersion: v1
kind: Service
metadata:
  name: external-secrets-webhook
  namespace: external-secrets
  labels: {app.kubernetes.io/name: external-secrets-webhook}
spec:
  selector: {app.kubernetes.io/name: external-secrets-webhook}
  ports:
    - {port: 443, targetPort: 10250}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: externalsecret-validate
  labels: {app.kubernetes.io/name: external-secrets-webhook, external-secrets.io/component: webhook}
webhooks:
  - name: validate.externalsecret.external-secrets.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    rules:
      - apiGroups: [external-secrets.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [externalsecrets]
    clientConfig:
      service:
        name: external-secrets-webhook
        namespace: external-secrets
        path: /validate-external-secrets-io-v1-externalsecret
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: secretstore-validate
  labels: {app.kubernetes.io/name: external-secrets-webhook, external-secrets.io/component: webhook}
webhooks:
  - name: validate.secretstore.external-secrets.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    rules:
      - apiGroups: [external-secrets.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [secretstores]
    clientConfig:
      service:
        name: external-secrets-webhook
        namespace: external-secrets
        path: /validate-external-secrets-io-v1-secretstore
