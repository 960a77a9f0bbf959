# Debian's etcd has neither /livez nor /readyz.
spec:
  containers:
    - name: etcd
      startupProbe: {httpGet: {path: /health}}
      livenessProbe: {httpGet: {path: /health}}
      readinessProbe: {httpGet: {path: /health}}
