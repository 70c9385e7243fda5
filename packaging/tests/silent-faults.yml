# SPDX-License-Identifier: GPL-2.0
#
# For "promtool test rules": a node whose interfaces are all down, and one whose metrics are no longer
# written, raise an alert though none of their series tells of a fault.
rule_files: [../monitoring/ipoib.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ipoib_driver_loaded{instance="well"}', values: 1x30}
      - {series: 'ipoib_link_carrier{instance="well",device="ib0"}', values: 1x30}
      - {series: 'node_textfile_mtime_seconds{instance="well",file="/a/ipoib.prom"}', values: 0+60x30}
      - {series: 'node_textfile_mtime_seconds{instance="well",file="/a/other.prom"}', values: 0x30}
      - {series: 'ipoib_driver_loaded{instance="down"}', values: 1x30}
      - {series: 'ipoib_link_carrier{instance="down",device="ib0"}', values: 0x30}
      - {series: 'ipoib_link_state{instance="down",device="ib0",state="down"}', values: 1x30}
      - {series: 'node_textfile_mtime_seconds{instance="stopped",file="/a/ipoib.prom"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="IpoibNoLink",instance="down"}', value: 1}
          - {labels: '{alertname="IpoibMetricsStale",instance="stopped"}', value: 1}
