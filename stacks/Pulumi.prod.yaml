# yaml-language-server: $schema=schema.json
# A hub and two regions. Their contexts must be in each user's kubeconfig, and in CI's.
# Policies: --policy-pack policies --policy-pack-config stacks/policies.prod.json
config:
  tenantry:include: [stacks/shared]
  tenantry:apps:
    web:
      answers:
        - values: {image.tag: v1} # to promote a version, copy it here from staging
      rollingUpdate: {batchSize: 1, interval: 60, waves: [{tier: canary}]}
      onFailure: rollback
      timeout: 600
  tenantry:clusters:
    prod-eu: {context: prod-eu, labels: {region: eu, role: tenants}}
    prod-hub: {context: prod-hub, labels: {hub: "true"}}
    prod-us: {context: prod-us, labels: {region: us, role: tenants, tier: canary}}
  tenantry:marketNetworks:
    market:
      cluster: prod-hub
      apps: {bidder: {protect: true}, gateway: {protect: true}}
