version: 1
name: shop
overlay: k8s/overlays/home
kubeContext: home
namespace: store
timeout: 90s
keep: 3
x-args: &args {GO: 1.10, DEBUG: false}
images:
  shop/base: base
  shop/api:
    context: .
    dockerfile: services/api/Dockerfile
    target: runtime
    args:
      <<: *args
      DEBUG: yes
      MODE: 0755
      NODE_ENV: "${NODE_ENV:-production}"
      COMMIT: ${GIT_COMMIT}
      PRICE: $$5
    secrets: {npmrc: {file: ~/.npmrc}, token: {env: NPM_TOKEN}}
    ssh: [default, deploy=keys/id]
    contexts: {base: "image:docker.io/shop/base", docs: docs}
builder: tcp://builder.lan:1234
builderTLS: {ca: tls/ca.pem, cert: tls/cert.pem, key: tls/key.pem, serverName: builder}
ssh: {user: deploy, port: 2222}
via: ssh
helperImage: registry.lan/buildkit:v1
nodes:
  pi-1: {ssh: pi@pi-1.lan, socket: /run/k3s/containerd/containerd.sock}
  talos-1: {via: pod}
registry: http://registry.lan:5000/shop/
secrets:
  all: {envFile: .env}
  shop-secrets: {envFile: .env, keys: [DB_PASSWORD, API_KEY]}
  db: {keys: {PASSWORD: {from: DEPLOY_DB_PASSWORD}, HOST: postgres}}
hooks:
  prepare:
    - run: echo ${UNSET} $$
  pre:
    - from: deployment/api
      container: app
      command: [./migrate, "${UNSET}", 1.0, null]
      env: {COMMIT: "${GIT_COMMIT}"}
      onFailure: retry
      timeout: 1m
  post:
    - curl -fsS http://shop.lan/healthz
tasks:
  psql: psql ${UNSET}
environments:
  dev:
    overlay: k8s/overlays/dev
    registry: null
    images:
      shop/base: {target: debug}
      shop/api: {args: {MODE: dev}, ssh: [], secrets: {npmrc: {env: NPMRC}}}
    secrets:
      all: null
      shop-secrets: {keys: [API_KEY]}
      db: {keys: {PASSWORD: dev}}
    hooks: {pre: []}
    tasks: {seed: ./seed}
  2024:
  prod: {namespace: "${UNSET}"}
