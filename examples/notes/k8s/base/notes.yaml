apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notes
spec:
  serviceName: notes
  selector:
    matchLabels: {app: notes}
  template:
    metadata:
      labels: {app: notes}
    spec:
      containers:
        - name: notes
          image: notes/server
          envFrom: [{secretRef: {name: notes}}]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        # A claim of its own, not a volumeClaimTemplate, so that the migration's pod can mount it too.
        - name: data
          persistentVolumeClaim: {claimName: notes}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: notes
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: notes
spec:
  clusterIP: None
  selector: {app: notes}
  ports: [{port: 8080}]
