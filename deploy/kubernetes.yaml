# Many sandboxes, each a pod with a workspace and a token of its own. Pod N is at
# http://jail-N.jail:8700, for the pods labelled `jail-client: "true"`.
#
# Set `image`, and give each pod a token under its own name before it starts:
#
#   kubectl create secret generic jail-tokens --from-file=jail-0 --from-file=jail-1 --from-file=jail-2
#
# It needs user namespaces for pods, which Kubernetes has on by default from 1.33.
apiVersion: v1
kind: ConfigMap
metadata:
  name: jail
data:
  serve.toml: |
    listen = "0.0.0.0:8700"
    tokens.default = { file = "/run/secrets/jail/token", workspace = "/workspace" }
---
apiVersion: v1
kind: Service
metadata:
  name: jail
spec:
  clusterIP: None
  selector: { app: jail }
  ports:
    - { name: http, port: 8700 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: jail
spec:
  serviceName: jail
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: jail }
  template:
    metadata:
      labels: { app: jail }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: jail
          image: jail-serve:0.1.0
          ports:
            - { name: http, containerPort: 8700 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            # The runtime's defaults forbid the namespaces, the mounts and the fresh /proc that a
            # jail is made of. Each jail installs a seccomp filter of its own.
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          # A pod has no cgroup to hand out, so these bound its jails together.
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { cpu: "2", memory: 4Gi }
          readinessProbe:
            httpGet: { path: /v1/health, port: http }
          livenessProbe:
            httpGet: { path: /v1/health, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          volumeMounts:
            - { name: workspace, mountPath: /workspace }
            - { name: config, mountPath: /etc/jail/serve.toml, subPath: serve.toml, readOnly: true }
            - { name: tokens, mountPath: /run/secrets/jail/token, subPathExpr: $(POD), readOnly: true }
      volumes:
        - name: config
          configMap: { name: jail }
        - name: tokens
          secret: { secretName: jail-tokens, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: workspace
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
# Nothing goes out. Add `egress` rules if a token's profile allows hosts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jail
spec:
  podSelector:
    matchLabels: { app: jail }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { jail-client: "true" }
      ports:
        - port: http
