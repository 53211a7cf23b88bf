apiVersion: v1
kind: ServiceAccount
metadata:
  name: kernelyard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kernelyard
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kernelyard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kernelyard
subjects:
  - kind: ServiceAccount
    name: kernelyard
