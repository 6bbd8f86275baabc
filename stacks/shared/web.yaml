# yaml-language-server: $schema=../include.schema.json
# What staging and prod have in common. Each stack file adds the version that it runs.
apps:
  web:
    chart: {path: stacks/base/charts/web}
    targets:
      - {clusters: {role: tenants}, project: shop}
      - {clusters: {region: eu}, project: blog}
    substitute: true
    answers:
      - values: {replicaCount: "3", greeting: "Hello from ${cluster.name}"}
      - {clusters: {region: eu}, values: {greeting: "Hallo aus ${cluster.name}"}}
    namespaceLabels: {appuio.io/organization: example}
