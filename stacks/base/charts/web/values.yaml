replicaCount: 1
greeting: Hello
image:
  repository: example.com/web
  tag: v1
