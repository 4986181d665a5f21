apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: makeroom

resources:
  - ../../base
  - scaled-object.yaml

patches:
  - target:
      name: makeroom-autoscaler
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Each
      metadata:
        name: each
