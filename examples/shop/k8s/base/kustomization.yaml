resources:
  - api.yaml
  - web.yaml
  - worker.yaml
configMapGenerator:
  - name: catalog
    literals: ["PRODUCTS=Bread,Cheese,Apples"]
  - name: web
    literals: [TITLE=Corner Shop, API_URL=http://api]
  - name: worker
    literals: [REFILL_EVERY=10m, API_URL=http://api]
