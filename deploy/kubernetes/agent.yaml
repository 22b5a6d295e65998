# Needs an image built from the Dockerfile, and the secret that docs/deployment.md describes.
apiVersion: v1
kind: Namespace
metadata:
  # Apart from the adapter's, since only the privileged standard allows the host's network and processes.
  name: hopsteer-agents
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hopsteer-agent
  namespace: hopsteer-agents
data:
  agent.toml: |
    mode = "shadow"

    [controller]
    address = "controller.example:7471"
    token_file = "/etc/hopsteer/credentials/agent.token"
    ca_file = "/etc/hopsteer/credentials/ca.pem"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hopsteer-agent
  namespace: hopsteer-agents
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hopsteer-agent
  updateStrategy:
    rollingUpdate:
      # Jobs go on without their agent.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hopsteer-agent
    spec:
      nodeSelector:
        hopsteer.io/agent: "true"
      # An isolated node's probes are what shows it to be sound again.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # The NICs, their counters and the kernel's list of QPs.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The process behind each QP, and so its pod.
      hostPID: true
      securityContext:
        # Kubernetes gives no capability to any other user.
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: hopsteer:0.2.0
          args: [agent, --config, /etc/hopsteer/settings/agent.toml, --name, $(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          readinessProbe:
            exec:
              command: [hopsteer, agent, status]
            periodSeconds: 60
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # For capture and UDP probes. Counters, discovery and the shim need none.
              add: [NET_RAW]
          volumeMounts:
            - {name: settings, mountPath: /etc/hopsteer/settings, readOnly: true}
            - {name: credentials, mountPath: /etc/hopsteer/credentials, readOnly: true}
            - {name: run, mountPath: /run/hopsteer}
            - {name: state, mountPath: /var/lib/hopsteer/agent}
            # Only its folders' names are read: they give each pod's name, with no call to the API.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: hopsteer-agent}
        - name: credentials
          secret: {secretName: hopsteer-agent, defaultMode: 0400}
        - name: run
          hostPath: {path: /run/hopsteer, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/hopsteer/agent, type: DirectoryOrCreate}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
