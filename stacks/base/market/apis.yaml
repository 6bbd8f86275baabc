# Minimal fake CRDs for a market's APIs. No controller reconciles their objects.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: marketidentities.socialweb.computer
spec:
  group: socialweb.computer
  scope: Namespaced
  names: {kind: MarketIdentity, plural: marketidentities}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [mode]
              properties:
                handle: {type: string}
                mode: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bidders.socialweb.computer
spec:
  group: socialweb.computer
  scope: Namespaced
  names: {kind: Bidder, plural: bidders}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [computeKinds]
              properties:
                computeKinds: {type: array, items: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: requesters.socialweb.computer
spec:
  group: socialweb.computer
  scope: Namespaced
  names: {kind: Requester, plural: requesters}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [budget]
              properties:
                budget: {type: integer, minimum: 0}
