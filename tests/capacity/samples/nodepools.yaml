apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: general
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: plain}
      requirements:
        - key: node.kubernetes.io/instance-type
          operator: In
          values: [m5.large, m6g.large]
        - key: karpenter.sh/capacity-type
          operator: In
          values: [on-demand]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: tuned}
      requirements:
        - key: karpenter.k8s.aws/instance-gpu-name
          operator: In
          values: [a10g]
        - key: karpenter.k8s.aws/instance-cpu
          operator: Lt
          values: ["16"]
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: plain
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-1}]
  securityGroupSelectorTerms: [{id: sg-1}]
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: tuned
spec:
  role: nodes
  amiSelectorTerms: [{alias: bottlerocket@latest}]
  subnetSelectorTerms: [{id: subnet-1}]
  securityGroupSelectorTerms: [{id: sg-1}]
  kubelet:
    maxPods: 20
    systemReserved: {memory: 200Mi}
    evictionHard: {memory.available: 500Mi}
