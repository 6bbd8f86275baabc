apiVersion: socialweb.computer/v1alpha1
kind: MarketIdentity
metadata:
  name: gateway
spec:
  mode: localRepo
  handle: gateway.example.com
