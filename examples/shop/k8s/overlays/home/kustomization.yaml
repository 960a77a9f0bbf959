# Two web pods, on a port of every node.
namespace: shop
resources:
  - ../../base
replicas:
  - {name: web, count: 2}
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec: {type: NodePort}
