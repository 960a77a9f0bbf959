# For a cluster with no StorageClass, such as the test cluster: a folder on one node.
namespace: notes-dev
resources:
  - ../../base
  - volume.yaml
patches:
  - patch: |
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: notes}
      spec: {storageClassName: notes-dev}
