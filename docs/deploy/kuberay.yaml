# For KubeRay 1.6 or newer. See ../cluster.md.
# The image is Ray's own, for Python 3.14 and the Ray that Trillian installs, with bubblewrap and this repository:
#   RUN sudo apt-get update && sudo apt-get install -y bubblewrap git
#   COPY --chown=ray . /home/ray/trillian
#   RUN pip install /home/ray/trillian
# The secret: kubectl create secret generic trillian --from-env-file=trillian.env (values without quotes)
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: trillian
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # keeps work off the head
    template:
      spec:
        containers:
          - name: ray-head
            image: registry.example/trillian:latest
            envFrom:
              - secretRef: { name: trillian }
            resources:
              limits: { cpu: "2", memory: 4Gi }
            lifecycle:
              postStart:
                exec:
                  command:
                    - sh
                    - -c
                    - setsid sh -c 'until RAY_ADDRESS=auto trillian up; do sleep 5; done' >/tmp/trillian-up.log 2>&1 &
  workerGroupSpecs:
    - groupName: workers
      replicas: 3
      minReplicas: 3
      maxReplicas: 3
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: registry.example/trillian:latest
              envFrom:
                - secretRef: { name: trillian }
              resources:
                limits: { cpu: "4", memory: 16Gi }
