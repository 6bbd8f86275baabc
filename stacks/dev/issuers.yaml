# Requires the ClusterIssuer CRD of the chart in stacks/dev/charts/certificates.
apiVersion: certificates.example.com/v1
kind: ClusterIssuer
metadata:
  name: self-signed
spec:
  selfSigned: {}
