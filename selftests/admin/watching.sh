#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What a monitoring system sees: each peer's counters, notifications, rates and Prometheus metrics.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

setup()
{
	ours_only
	hosts_up h1 h2
	# Without IPv6 and ARP, the hosts send only what a case asks for.
	on h1 sysctl -qw net.ipv6.conf.{default,ib0}.disable_ipv6=1
	on h2 sysctl -qw net.ipv6.conf.ib0.disable_ipv6=1
}

afresh()
{
	link_flap h1 h2
	introduce h1 h2
}

connected_mode()
{
	defer set_mode datagram h1 h2
	set_mode connected h1 h2
}

# peer_holds FILTER: of h1's only peer.
peer_holds() { holds ".peers | length == 1 and (.[0] | $1)"; }

# A datagram of 100 bytes has 132 on the wire. The last of the ten segments has 66.
counts_what_is_sent_to_a_peer()
{
	afresh
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 1
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 49
	peer_holds '.tx_packets == 50 and .tx_bytes == 50 * 132 and .rx_connected == 0'
	"$TRAFFIC" gso h1 h2 "${NET4}2" 100 10
	peer_holds '.tx_packets == 60 and (.drops | add) == 0 and .last_error == null'
}

# A queue keeps tallies for only 16 of them.
counts_each_of_many_peers()
{
	local address

	afresh
	address=$(link_get h2 address)
	address=00100000${address:11}
	on h1 "$HELPERS/spray" ib0 "${address//:/}" 1 40
	wait_for holds '[.peers[].tx_packets] == [range(40) | 1]'
	on h1 "$HELPERS/spray" ib0 "${address//:/}" 1 40
	wait_for holds '[.peers[].tx_packets] == [range(40) | 2]'
}

counts_what_a_connection_brings()
{
	afresh
	connected_mode
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 1
	"$TRAFFIC" udp h2 h1 "${NET4}1" 10000 5
	wait_for peer_holds '.rx_connected == 5 and .rx_connected_bytes == 5 * 10028'
}

counters_outlast_a_new_path()
{
	local queries

	afresh
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 5
	queries=$(counter h1 path_queries)
	# A path that is less than a second old is asked for again without traffic, and is only briefly stale.
	pause 1.1
	port_reregister h1
	wait_for peer_holds '.state == "stale"'
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 5
	wait_for peer_holds '.state == "resolved"'
	counter_reaches h1 path_queries $((queries + 1))
	peer_holds '.tx_packets == 10'
}

counts_drops_for_a_peer_with_no_path()
{
	afresh
	defer fault_clear h1
	fault_sa_path h1 refuse
	"$TRAFFIC" flood h1 "${NET4}2" 100 70
	wait_for peer_holds '.last_error == "sa-refused" and .tx_packets == 0
		and .drops.tx_backlog_full > 0 and .drops.tx_unresolved + .drops.tx_backlog_full == 70'
	expect_in "$(ipoibstat --statistics)" "sa-refused, "
}

reconnects_after() { pings h1 "${NET4}2" && peer_holds ".connection == \"open\" and $1"; }

counts_reconnections()
{
	afresh
	connected_mode
	wait_for reconnects_after '.reconnections == 0 and .connection_mtu == 65520'
	defer fault_clear h1
	fault_send_error h1 rc 1
	wait_for reconnects_after '.reconnections == 1 and .last_error == "connection-failed"'
	peer_holds '.drops.tx_failed > 0 and .last_error_age >= 0'
}

# watch_changes [OPTION...]: until clean-up, its lines go to $WORK/watch. Its process id is in $!.
watch_changes()
{
	spawn_on h1 "$HELPERS/ipoibstat" --watch --interval 0 "$@" >"$WORK/watch" 2>&1
	seen 'link'
}

seen() { wait_for grep -qE "$1" "$WORK/watch"; }

watch_tells_of_each_kind_of_change()
{
	local guid

	guid=$(port_guid h2)
	afresh
	watch_changes
	connected_mode
	pings h1 "${NET4}2" -W 20
	seen "ib0 peer $guid resolving"
	seen "ib0 peer $guid resolved, LID $(port_lid h2), connection open"
	spawn "$TRAFFIC" join h1 239.1.2.3
	seen "ib0 group ff12:401b:ffff::f01:203 joined, full"
	kill $!
	seen "ib0 group ff12:401b:ffff::f01:203 forgotten"
	defer wait_for has_carrier h1
	defer cable_plug h1
	cable_pull h1
	seen "Z ib0 link has no carrier: the cable is out"
}

# switches PID: prints how often the process has slept.
switches() { awk '/^voluntary_ctxt_switches/ { print $2 }' "/proc/$1/status"; }

is_asleep() { [[ $(<"/proc/$1/stat") == *") S "* ]]; }

watch_sleeps_until_a_change_of_its_own()
{
	local watch before

	afresh
	watch_changes --json
	watch=$!
	wait_for is_asleep "$watch"
	before=$(switches "$watch")
	link_flap h2
	pause 2
	expect_eq "$(switches "$watch")" "$before" "the number of wake-ups"
	link_flap h1
	wait_for jq -es 'map(select(.event == "link") | .state) | [.[0, 1, -1]] == ["up", "down", "up"]' "$WORK/watch"
}

watch_says_when_changes_were_lost()
{
	local address watch

	afresh
	watch_changes
	watch=$!
	kill -STOP "$watch"
	defer kill -CONT "$watch"
	address=$(link_get h2 address)
	address=00100000${address:11}
	on h1 "$HELPERS/spray" ib0 "${address//:/}" 1 400
	wait_for holds '.peers | length == 400'
	kill -CONT "$watch"
	seen "some changes were lost"
}

has_rates()
{
	ipoibstat --json --watch --count 2 "${NET4}2" | jq -es 'map(select(.event == "rate"))
		| length == 4 and (map(.guid) | unique | length == 2)
		and all(.tx_packets_per_second > 0 and .tx_bytes_per_second > 500 * .tx_packets_per_second)'
}

watch_shows_rates()
{
	afresh
	spawn "$TRAFFIC" flood h1 "${NET4}2" 1400 0
	wait_for has_rates
	expect_in "$(ipoibstat --watch --interval 0.1 --count 1)" "ib0 rx "
}

metrics_pass_promtool()
{
	local name="a\"b\\c" metrics

	afresh
	on h1 ip link add link ib0 name "$name" up type ipoib pkey 5
	defer on h1 ip link del "$name"
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 3
	wait_for net_is h1 "$name" no_carrier_reason "P_Key 0x8005 is not in the port's table"
	not grep ipoib_peer_ <<<"$(ipoibstat --prometheus)"
	ipoibstat --prometheus --statistics --output "$WORK/ipoib.prom"
	metrics=$(<"$WORK/ipoib.prom")
	expect_in "$metrics" $'\nipoib_link_state{device="a\\"b\\\\c",state="no-pkey"} 1\n'
	expect_in "$metrics" $'\nipoib_link_carrier{device="ib0"} 1\n'
	expect_in "$metrics" $'\nipoib_link_peers{device="ib0",state="resolved"} 1\n'
	grep -E '^ipoib_peer_transmit_packets_total\{device="ib0",gid="fe80::.*"\} 3$' <<<"$metrics"
	exits 4 "cannot write /nowhere/x" ipoibstat --prometheus --output /nowhere/x
	command -v promtool || skip "needs promtool"
	expect_eq "$(promtool check metrics <<<"$metrics" 2>&1)" "" "the output of promtool"
}

unloading_the_driver_shows()
{
	local status=0

	watch_changes
	driver_unload ipoib_rs
	wait_for has_exited $!
	wait $! || status=$?
	expect_eq "$status" 4 "the exit status"
	seen "the module ipoib_rs is not loaded"
	exits 0 "ipoib_driver_loaded 0" ipoibstat --prometheus
}

add_cases counts_what_is_sent_to_a_peer counts_each_of_many_peers counts_what_a_connection_brings \
	counters_outlast_a_new_path
on_softib add_cases counts_drops_for_a_peer_with_no_path counts_reconnections
add_cases watch_tells_of_each_kind_of_change watch_sleeps_until_a_change_of_its_own \
	watch_says_when_changes_were_lost watch_shows_rates metrics_pass_promtool unloading_the_driver_shows
run_cases "$@"
