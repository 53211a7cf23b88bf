# Two coordinators, which start agents as Jobs. Name your images here and in serve.toml, then:
#
#   kubectl apply --kustomize deploy/kubernetes
#   kubectl --namespace kernelyard create secret generic kernelyard --from-env-file FILE
#   kubectl --namespace kernelyard exec deployment/kernelyard -- kernelyard token create --role admin
#
# FILE sets KERNELYARD_DATABASE, KERNELYARD_OBJECTS, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
# AWS_REGION; for a store other than Amazon's also AWS_ENDPOINT, and AWS_ALLOW_HTTP if it has no TLS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kernelyard
resources:
  - namespace.yaml
  - access.yaml
  - coordinator.yaml
configMapGenerator:
  - name: kernelyard
    files: [serve.toml]
images:
  - name: kernelyard
    newName: registry.example.org/kernelyard
