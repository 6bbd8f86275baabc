apiVersion: socialweb.computer/v1alpha1
kind: MarketIdentity
metadata:
  name: requester
spec:
  mode: localRepo
  handle: requester.example.com
---
apiVersion: socialweb.computer/v1alpha1
kind: Requester
metadata:
  name: main
spec:
  budget: 100
