# SPDX-License-Identifier: GPL-2.0
#
# For "promtool test rules": an HCA that has vanished, an interface left down and a link that has been
# slow since boot raise an alert. A node that is switched off and a spare port do not.
rule_files: [../monitoring/ipoib.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ipoib_driver_loaded{instance="gone"}', values: 1x30}
      - {series: 'ipoib_link_carrier{instance="gone",device="ib0"}', values: 1x30}
      - {series: 'ipoib_link_info{instance="gone",device="ib0",hca="mlx5_0"}', values: 1x30}
      - {series: 'ipoib_link_info{instance="gone",device="ib1",hca="mlx5_1"}', values: 1x5 stale}
      - {series: 'ipoib_driver_loaded{instance="off"}', values: 1x2 stale}
      - {series: 'ipoib_link_info{instance="off",device="ib0",hca="mlx5_0"}', values: 1x2 stale}
      - {series: 'ipoib_link_state{instance="left",device="ib1",state="down"}', values: 1x30}
      - {series: 'ipoib_link_port_active{instance="left",device="ib1"}', values: 1x30}
      - {series: 'ipoib_link_state{instance="spare",device="ib1",state="down"}', values: 1x30}
      - {series: 'ipoib_link_port_active{instance="spare",device="ib1"}', values: 0x30}
      - {series: 'ipoib_link_rate_bytes_per_second{instance="slow",device="ib0"}', values: 25x30}
      - {series: 'ipoib_link_rate_bytes_per_second{instance="a",device="ib0"}', values: 100x30}
      - {series: 'ipoib_link_rate_bytes_per_second{instance="b",device="ib0"}', values: 100x30}
      - {series: 'ipoib_link_rate_bytes_per_second{instance="b",device="storage"}', values: 50x30}
      - {series: 'ipoib_expectation_met{instance="a",expectation="links=8"}', values: 1x30}
      - {series: 'ipoib_expectation_met{instance="short",expectation="links=8"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance, hca) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="IpoibHcaGone",instance="gone",hca="mlx5_1"}', value: 1}
          - {labels: '{alertname="IpoibLeftDown",instance="left"}', value: 1}
          - {labels: '{alertname="IpoibLinkSlowerThanOthers",instance="slow"}', value: 1}
          - {labels: '{alertname="IpoibNotAsExpected",instance="short"}', value: 1}
