gpu: false
nodeName: gpu-1
kubeconfig: /etc/kubeconfig
namespace: models
manage: [app=vllm]
priorityClasses: {nightly: batch}
holdNamespace: holds
holdImage: busybox
holdTtl: 2h
holdPriorityClass: hold
holdOwner: configmap/owner
historyConfigMaps: watchdog/history
