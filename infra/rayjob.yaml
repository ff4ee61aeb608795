# One study on a cluster of its own, whose GPU pods come and go with the work. For KubeRay 1.6 or
# newer. Replace the image, and create the `clipskew` secret: see docs/deploying.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: clipskew
spec:
  # With no GPU up at the start, device=auto would choose the CPU.
  entrypoint: python jobs/promptcraft_grid.py device=cuda stall_minutes=30
  backoffLimit: 2  # each retry gets a new cluster, and resumes from the store
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay generates it, and gives it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
      securityContext: &unprivileged
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # the driver alone runs here
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image registry.invalid/clipskew:REPLACE
              envFrom: &settings
                - secretRef: {name: clipskew}
              securityContext: *unprivileged
              resources:
                requests: {cpu: "2", memory: 16Gi}
                limits: {cpu: "2", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *settings
                securityContext: *unprivileged
                # Ray sizes a node by its limits, and ignores its requests.
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: *image
          securityContext: *unprivileged
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
