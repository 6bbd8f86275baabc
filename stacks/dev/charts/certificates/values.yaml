image:
  repository: example.com/certificates
  tag: v1
