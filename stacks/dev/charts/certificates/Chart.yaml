apiVersion: v2
name: certificates
description: A fake certificate controller, with a templated CRD, an admission webhook and a ServiceMonitor
version: 0.1.0
