apiVersion: v2
name: monitoring
description: A fake monitoring operator, with a CRD in crds/ and a custom resource of that kind
version: 0.1.0
