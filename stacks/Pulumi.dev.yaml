# yaml-language-server: $schema=schema.json
secretsprovider: hashivault://tenantry-sandbox
encryptedkey: c2FuZGJveC1kYXRhLWtleQ==
# Runs on the sandbox. encryptedkey is only a reference, which each sandbox resolves to its own private key.
config:
  tenantry:apps:
    # Two add-ons. Their order, and that of manifests.issuers, follows from their CRDs and webhook.
    certificates:
      chart: {path: stacks/dev/charts/certificates}
      targets: [{clusters: {role: tenants}, release: certificates, namespace: certificates}]
    monitoring:
      chart: {path: stacks/dev/charts/monitoring}
      targets: [{clusters: {role: tenants}, release: monitoring, namespace: monitoring}]
    web:
      chart: {path: stacks/base/charts/web}
      targets: ["eu:shop", "eu:blog", "us:shop"]
      answers:
        - values: {image.tag: v1, replicaCount: "2"}
        - {cluster: eu, values: {greeting: "Hallo, Welt"}}
        - {project: "eu:blog", values: {replicaCount: "1"}}
      namespaceLabels: {appuio.io/organization: example}
      rollingUpdate: {batchSize: 1}
      timeout: 20
  tenantry:clusters:
    eu: {context: eu, labels: {region: eu, role: tenants}}
    hub: {context: hub}
    us: {context: us, labels: {region: us, role: tenants}}
  tenantry:edge:
    eu:
      groups:
        shops:
          access: [{resource: services, namespace: web-shop, verbs: [get, list, watch]}]
      nodes:
        edge-1:
          groups: [shops]
          access: [{resource: configmaps, namespace: web-shop, verbs: [get, list, watch, write]}]
        edge-2:
          groups: [shops]
          access: [{resource: configmaps, namespace: web-blog, verbs: [get, list, watch]}]
  tenantry:externalSecrets:
    eu:
      # A minimal fake with the same structure as the upstream bundle.
      bundle:
        path: stacks/dev/external-secrets.yaml
        sha256: 7b0103d23dd16b651f4bbb3bbf9ad8ace5817bfabe48ca72bfc36cb5f1209036
      legacyNamespace: external-secrets
      webhookUrl: https://localhost:9443
      expectWebhook: false # until you run `tenantry sandbox external-secrets eu`
  tenantry:manifests:
    issuers:
      clusters: {role: tenants}
      files: [stacks/dev/issuers.yaml]
    market-apis:
      clusters: [hub]
      files: [stacks/base/market/apis.yaml]
    platform:
      clusters: [hub]
      files: [stacks/base/platform.yaml]
    regions:
      clusters: {role: tenants}
      files: [stacks/base/regions.yaml]
  tenantry:marketNetworks:
    market:
      cluster: hub
      apps:
        bidder: {kind: MarketBidder, files: [stacks/base/market/bidder.yaml]}
        gateway: {kind: Gateway, files: [stacks/base/market/gateway.yaml]}
        requester: {kind: MarketRequester, files: [stacks/base/market/requester.yaml]}
  tenantry:usageProfiles:
    standard:
      clusters: {role: tenants}
      organizationLabel: appuio.io/organization
      resources:
        compute: {apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: 20, requests.cpu: 4, requests.memory: 8Gi}}}
        defaults:
          apiVersion: v1
          kind: LimitRange
          spec:
            limits: [{type: Container, defaultRequest: {cpu: 50m, memory: 64Mi}}]
