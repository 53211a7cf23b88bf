apiVersion: apps/v1
kind: Deployment
metadata:
  name: kernelyard
spec:
  replicas: 2
  # A new version migrates the database, which no older one may be using then.
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: kernelyard
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: kernelyard
      # The Service would otherwise add variables that start with KERNELYARD_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: coordinator
          image: kernelyard
          # Tokens cross the cluster's network in the clear. If that is not to be trusted,
          # drop --plaintext, set tls_cert and tls_key, and give the probes `scheme: HTTPS`.
          args: [serve, --config, /etc/kernelyard/serve.toml, --listen, "0.0.0.0:7421", --plaintext]
          env:
            - {name: KERNELYARD_HOME, value: /var/lib/kernelyard}
            - {name: KERNELYARD_CACHE, value: /var/cache/kernelyard}
          envFrom:
            - secretRef: {name: kernelyard}
          ports:
            - {name: api, containerPort: 7421}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since /healthz also fails while the database is away, which no restart mends.
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 15
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/kernelyard, readOnly: true}
            - {name: home, mountPath: /var/lib/kernelyard}
            - {name: cache, mountPath: /var/cache/kernelyard}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: kernelyard}}
        - {name: home, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: kernelyard
spec:
  selector:
    app.kubernetes.io/name: kernelyard
    app.kubernetes.io/component: coordinator
  ports:
    - {name: api, port: 7421, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kernelyard
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelyard
      app.kubernetes.io/component: coordinator
