# The real programs that judge the chart and the dashboard, and a sandbox that
# stands in for a container.
channels: [conda-forge]
dependencies:
  - kubernetes-helm=4.2
  - kubernetes-client=1.34
  - kubernetes-server=1.34
  - etcd=3.4
  - prometheus=2.34
  - bubblewrap
