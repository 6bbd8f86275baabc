apiVersion: socialweb.computer/v1alpha1
kind: MarketIdentity
metadata:
  name: bidder
spec:
  mode: localRepo
  handle: bidder.example.com
---
apiVersion: socialweb.computer/v1alpha1
kind: Bidder
metadata:
  name: main
spec:
  computeKinds: [container]
