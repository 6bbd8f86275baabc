# yaml-language-server: $schema=../include.schema.json
manifests:
  platform:
    clusters: {hub: "true"}
    files: [stacks/base/platform.yaml, stacks/base/market/apis.yaml]
  regions:
    clusters: {role: tenants}
    files: [stacks/base/regions.yaml]
marketNetworks:
  market:
    apps:
      bidder: {kind: MarketBidder, files: [stacks/base/market/bidder.yaml]}
      gateway: {kind: Gateway, files: [stacks/base/market/gateway.yaml]}
usageProfiles:
  standard:
    clusters: {role: tenants}
    resources:
      compute: {apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: 50, requests.cpu: 16, requests.memory: 32Gi}}}
      defaults:
        apiVersion: v1
        kind: LimitRange
        spec:
          limits: [{type: Container, defaultRequest: {cpu: 50m, memory: 64Mi}}]
