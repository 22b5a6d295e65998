# Needs rbac.yaml, an image built from the Dockerfile, and the secret that docs/kubernetes.md describes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hopsteer-adapter
  namespace: hopsteer
data:
  adapter.toml: |
    [controller]
    credentials = "/etc/hopsteer/credentials"

    [extender]
    listen = "off"
    # To serve a scheduler outside this pod, make the secret hopsteer-extender, and use these instead:
    # listen = "0.0.0.0:7473"
    # tls_cert = "/etc/hopsteer/extender/tls.crt"
    # tls_key = "/etc/hopsteer/extender/tls.key"
    # tls_client_ca = "/etc/hopsteer/extender/ca.crt"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hopsteer-adapter
  namespace: hopsteer
spec:
  # Two at once could give one node to two jobs.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: hopsteer-adapter
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hopsteer-adapter
    spec:
      serviceAccountName: hopsteer-adapter
      # Only the adapter lifts its taint, so that taint must not keep it from running.
      tolerations:
        - key: hopsteer.io/isolated
          operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: adapter
          image: hopsteer:0.2.0
          args: [kubernetes, run, --config, /etc/hopsteer/settings/adapter.toml]
          ports:
            - name: extender
              containerPort: 7473
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/hopsteer/settings, readOnly: true}
            - {name: credentials, mountPath: /etc/hopsteer/credentials, readOnly: true}
            - {name: extender, mountPath: /etc/hopsteer/extender, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: hopsteer-adapter}
        - name: credentials
          secret: {secretName: hopsteer-credentials, defaultMode: 0440}
        - name: extender
          secret: {secretName: hopsteer-extender, defaultMode: 0440, optional: true}
---
apiVersion: v1
kind: Service
metadata:
  name: hopsteer-extender
  namespace: hopsteer
spec:
  selector:
    app.kubernetes.io/name: hopsteer-adapter
  ports:
    - {name: extender, port: 7473, targetPort: extender}
