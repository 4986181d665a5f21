apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: makeroom

resources:
  - ../../base

configMapGenerator:
  - name: makeroom-env
    behavior: merge
    literals:
      # Your server, without its password: that stays in the Secret.
      - MAKEROOM_URL=rediss://redis.example.com:6379/0

patches:
  - target:
      name: makeroom-redis
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Each
      metadata:
        name: each
