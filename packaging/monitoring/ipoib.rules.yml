# SPDX-License-Identifier: GPL-2.0
#
# Example alerts for the metrics of "ipoibstat --prometheus". Fit the thresholds to your site.
groups:
  - name: ipoib
    rules:
      - alert: IpoibDriverNotLoaded
        expr: ipoib_driver_loaded == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} is not running ipoib_rs"
      - alert: IpoibMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?ipoib.prom"} > 300
        annotations:
          summary: "The IPoIB metrics of {{ $labels.instance }} are old; check ipoibstat-metrics.timer there"
      - alert: IpoibNoLink
        expr: ipoib_driver_loaded unless on (instance) ipoib_link_carrier == 1
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has no IPoIB interface with carrier; run ipoibstat there"
      - alert: IpoibNoCarrier
        expr: ipoib_link_carrier == 0 unless on (instance, device) ipoib_link_state{state="down"}
        for: 2m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} has no carrier; run ipoibstat there"
      - alert: IpoibLinkSlowed
        expr: ipoib_link_rate_bytes_per_second < max_over_time(ipoib_link_rate_bytes_per_second[1d])
        for: 5m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} trained at a lower rate; check its cable"
      # A link that has been slow since boot has no past to compare with, but other nodes have its like.
      - alert: IpoibLinkSlowerThanOthers
        expr: >
          ipoib_link_rate_bytes_per_second
          < on (device) group_left quantile by (device) (0.5, ipoib_link_rate_bytes_per_second)
        for: 5m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is slower than on most nodes; check its cable"
      - alert: IpoibHcaGone
        expr: >
          count by (instance, hca) (last_over_time(ipoib_link_info[7d]))
          unless on (instance, hca) ipoib_link_info
          and on (instance) ipoib_driver_loaded
        for: 5m
        annotations:
          summary: "{{ $labels.hca }} has vanished from {{ $labels.instance }}; look in its kernel log"
      - alert: IpoibLeftDown
        expr: ipoib_link_state{state="down"} and on (instance, device) ipoib_link_port_active == 1
        for: 15m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is down, though its port is active"
      # With --expect this finds all three, even on a node that has never been well.
      - alert: IpoibNotAsExpected
        expr: ipoib_expectation_met == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} does not have {{ $labels.expectation }}; run ipoibstat there"
      - alert: IpoibPeersUnreachable
        expr: ipoib_link_peers{state="unreachable"} > 0
        for: 10m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} has peers with no path"
      - alert: IpoibJoinsFail
        expr: ipoib_link_groups{state="failed"} > 0
        for: 5m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} cannot join a multicast group"
      - alert: IpoibDrops
        expr: rate(ipoib_link_drops_total[5m]) > 10
        for: 10m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} drops packets: {{ $labels.cause }}"
