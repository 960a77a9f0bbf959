# One pod of each, beside the real shop. Reach it with: kubectl -n shop-dev port-forward service/web 8080:80
namespace: shop-dev
resources:
  - ../../base
configMapGenerator:
  - name: web
    behavior: merge
    literals: [TITLE=Corner Shop (dev)]
  - name: worker
    behavior: merge
    literals: [REFILL_EVERY=30s]
