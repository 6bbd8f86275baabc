# yaml-language-server: $schema=schema.json
# One cluster instead of prod's three. Its context must be in each user's kubeconfig, and in CI's.
# Policies: --policy-pack policies --policy-pack-config stacks/policies.staging.json
config:
  tenantry:include: [stacks/shared]
  tenantry:apps:
    web:
      answers:
        - values: {image.tag: v2, replicaCount: "1"}
  tenantry:clusters:
    staging: {context: staging, labels: {hub: "true", region: eu, role: tenants}}
  tenantry:marketNetworks:
    market: {cluster: staging}
  tenantry:usageProfiles:
    standard:
      resources:
        compute: {spec: {hard: {pods: 10, requests.cpu: 2, requests.memory: 4Gi}}}
