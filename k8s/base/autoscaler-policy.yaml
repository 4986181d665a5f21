# Narrows the autoscaler's role, which can name neither future pods nor single fields.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: makeroom-autoscaler
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-autoscaler
      expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':makeroom-autoscaler'
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: cost
      expression: "'controller.kubernetes.io/pod-deletion-cost'"
  validations:
    - expression: oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('').startsWith('makeroom-worker')
      message: the autoscaler may change only pods whose app.kubernetes.io/name begins with makeroom-worker
    - expression: >-
        object.spec == oldObject.spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && variables.before.all(key, key == variables.cost || key in variables.after)
        && variables.after.all(key, key == variables.cost || variables.before[?key] == variables.after[?key])
      message: the autoscaler may change only a pod's deletion cost
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: makeroom-autoscaler
spec:
  policyName: makeroom-autoscaler
  validationActions: [Deny]
