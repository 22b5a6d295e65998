# Two controllers on an etcd of your own. Needs the namespace in rbac.yaml, an image built from the Dockerfile,
# and the two secrets that docs/high-availability.md describes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hopsteer-controller
  namespace: hopsteer
data:
  controller.toml: |
    grpc = "0.0.0.0:7471"
    http = "0.0.0.0:7470"
    state_dir = "/var/lib/hopsteer/controller"
    tls_cert = "/etc/hopsteer/tls/controller.pem"
    tls_key = "/etc/hopsteer/tls/controller.key"

    [etcd]
    endpoints = ["etcd-0.example:2379", "etcd-1.example:2379", "etcd-2.example:2379"]
    ca_file = "/etc/hopsteer/etcd/ca.crt"
    cert_file = "/etc/hopsteer/etcd/tls.crt"
    key_file = "/etc/hopsteer/etcd/tls.key"
    controllers = [
      "hopsteer-controller-0.hopsteer-controllers.hopsteer.svc:7471",
      "hopsteer-controller-1.hopsteer-controllers.hopsteer.svc:7471",
    ]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hopsteer-controller
  namespace: hopsteer
spec:
  replicas: 2
  serviceName: hopsteer-controllers
  # Only the leader is ready, so an ordered start or a rolling update would wait for ever on the standby.
  podManagementPolicy: Parallel
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: hopsteer-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hopsteer-controller
    spec:
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: hopsteer-controller
      # Only a controller can release a node, so an isolation must not keep it from running.
      tolerations:
        - key: hopsteer.io/isolated
          operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: hopsteer:0.2.0
          args: [controller, --config, /etc/hopsteer/settings/controller.toml]
          ports:
            - {name: grpc, containerPort: 7471}
            - {name: https, containerPort: 7470}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/hopsteer/settings, readOnly: true}
            - {name: tls, mountPath: /etc/hopsteer/tls, readOnly: true}
            - {name: etcd, mountPath: /etc/hopsteer/etcd, readOnly: true}
            - {name: state, mountPath: /var/lib/hopsteer}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: hopsteer-controller}
        - name: tls
          secret: {secretName: hopsteer-controller-tls, defaultMode: 0440}
        - name: etcd
          secret: {secretName: hopsteer-etcd, defaultMode: 0440}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
# A name for each controller, the standby too. Agents, adapters and commands dial both.
apiVersion: v1
kind: Service
metadata:
  name: hopsteer-controllers
  namespace: hopsteer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: hopsteer-controller
  ports:
    - {name: grpc, port: 7471, targetPort: grpc}
    - {name: https, port: 7470, targetPort: https}
---
# The leader alone, for the page and REST.
apiVersion: v1
kind: Service
metadata:
  name: hopsteer
  namespace: hopsteer
spec:
  selector:
    app.kubernetes.io/name: hopsteer-controller
  ports:
    - {name: https, port: 7470, targetPort: https}
