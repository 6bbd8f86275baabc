image:
  repository: example.com/monitoring
  tag: v1
