# Two game servers that let their players finish before they are replaced.
#
#   kubectl create configmap game-server --from-file=examples/game_server.py
#   kubectl apply -f examples/squad.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: game-server
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: game-server
rules: # These reach every pod of the namespace, so give the game a namespace of its own.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get] # To read the mark.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch] # To set the gates.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: game-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: game-server
subjects:
  - kind: ServiceAccount
    name: game-server
---
apiVersion: carrier.ocgi.dev/v1alpha1
kind: Squad
metadata:
  name: game
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app: game
    spec:
      deletableGates: # A server stays until it has set both to True.
        - carrier.ocgi.dev/has-no-player
        - carrier.ocgi.dev/retired
      ports:
        - name: game
          containerPort: 7777
          protocol: TCP
      template:
        spec:
          serviceAccountName: game-server
          containers:
            - name: server
              image: python:3.14-alpine
              command: [python, /game/game_server.py]
              env:
                - name: POD_NAME
                  valueFrom: { fieldRef: { fieldPath: metadata.name } }
                - name: POD_NAMESPACE
                  valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
              volumeMounts:
                - name: game
                  mountPath: /game
          volumes:
            - name: game
              configMap:
                name: game-server
