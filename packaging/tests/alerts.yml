# SPDX-License-Identifier: GPL-2.0
#
# For "promtool test rules": each example alert fires for its fault, and not for a link that is well or down.
rule_files: [../monitoring/ipoib.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ipoib_driver_loaded{instance="stock"}', values: 0x30}
      - {series: 'ipoib_link_carrier{instance="stock",device="well"}', values: 1x30}
      - {series: 'ipoib_driver_loaded{instance="n"}', values: 1x30}
      - {series: 'ipoib_link_carrier{instance="n",device="well"}', values: 1x30}
      - {series: 'ipoib_link_carrier{instance="n",device="bad"}', values: 0x30}
      - {series: 'ipoib_link_carrier{instance="n",device="off"}', values: 0x30}
      - {series: 'ipoib_link_state{instance="n",device="bad",state="cable-out"}', values: 1x30}
      - {series: 'ipoib_link_state{instance="n",device="off",state="down"}', values: 1x30}
      - {series: 'ipoib_link_rate_bytes_per_second{instance="n",device="well"}', values: 100x30}
      - {series: 'ipoib_link_rate_bytes_per_second{instance="n",device="bad"}', values: 100 25x29}
      - {series: 'ipoib_link_peers{instance="n",device="well",state="unreachable"}', values: 0x30}
      - {series: 'ipoib_link_peers{instance="n",device="bad",state="unreachable"}', values: 1x30}
      - {series: 'ipoib_link_groups{instance="n",device="well",state="failed"}', values: 0x30}
      - {series: 'ipoib_link_groups{instance="n",device="bad",state="failed"}', values: 1x30}
      - {series: 'ipoib_link_drops_total{instance="n",device="well",cause="rx_runt"}', values: 0+1x30}
      - {series: 'ipoib_link_drops_total{instance="n",device="bad",cause="rx_runt"}', values: 0+6000x30}
    promql_expr_test:
      - expr: count by (alertname, device) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="IpoibDriverNotLoaded"}', value: 1}
          - {labels: '{alertname="IpoibNoCarrier",device="bad"}', value: 1}
          - {labels: '{alertname="IpoibLinkSlowed",device="bad"}', value: 1}
          - {labels: '{alertname="IpoibPeersUnreachable",device="bad"}', value: 1}
          - {labels: '{alertname="IpoibJoinsFail",device="bad"}', value: 1}
          - {labels: '{alertname="IpoibDrops",device="bad"}', value: 1}
