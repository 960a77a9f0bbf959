# For a cluster with a default StorageClass, as k3s and kind have.
namespace: notes
resources:
  - ../../base
