# The ingest shard of one pod of the fabric: copy it for each, with another name in place of pod1. Needs
# controller.yaml, and the secret that docs/high-availability.md describes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hopsteer-shard-pod1
  namespace: hopsteer
spec:
  # It keeps nothing, and two of one name would throw each other off the controller.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: hopsteer-shard
      app.kubernetes.io/instance: pod1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hopsteer-shard
        app.kubernetes.io/instance: pod1
    spec:
      automountServiceAccountToken: false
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
        - name: shard
          image: hopsteer:0.2.0
          args:
            - shard
            - --name=pod1
            - --grpc=0.0.0.0:7475
            - --controller=hopsteer-controller-0.hopsteer-controllers.hopsteer.svc:7471,hopsteer-controller-1.hopsteer-controllers.hopsteer.svc:7471
            - --token-file=/etc/hopsteer/shard/shard.token
            - --ca-file=/etc/hopsteer/shard/ca.pem
            - --tls-cert=/etc/hopsteer/shard/controller.pem
            - --tls-key=/etc/hopsteer/shard/controller.key
          ports:
            - {name: grpc, containerPort: 7475}
          # The kubelet's gRPC probe cannot use TLS.
          readinessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: credentials, mountPath: /etc/hopsteer/shard, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: hopsteer-shard, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: hopsteer-shard-pod1
  namespace: hopsteer
spec:
  selector:
    app.kubernetes.io/name: hopsteer-shard
    app.kubernetes.io/instance: pod1
  ports:
    - {name: grpc, port: 7475, targetPort: grpc}
