namespace: shop
resources:
  - api.yaml
