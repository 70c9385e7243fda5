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
        expr: ipoib_driver_loaded == 1 unless on (instance) ipoib_link_carrier == 1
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
