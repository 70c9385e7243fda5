#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "ipoibstat --check" names the faults that let a ping through, under either driver.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

PEER=${NET4}2

setup() { hosts_up h1 h2 h3; }

# finds TEXT...: the check of the peer fails, and its report has each text.
finds() { wait_for reports 1 "$@" -- "$PEER"; }

# retrain HOST WIDTH SPEED
retrain()
{
	fault_link "$@"
	cable_pull "$1"
	wait_for link_is "$1" carrier 0
	cable_plug "$1"
	sm_reload "$PARTITIONS"
	wait_for has_carrier "$1"
	reaches h1 h2
}

# also_has HOST ADDRESS: until clean-up.
also_has()
{
	ip_on "$1" "address add $2 dev ib0"
	defer link_flap h1 h2 h3
	defer ip_on "$1" "address del $2 dev ib0"
}

sound_node_passes_every_step()
{
	passes "$PEER" "Summary: 1 checked, 1 ok, 0 broken"
	ipoibstat --json --check | jq -e 'map([.peer, .interface, .ok]) == [["this node", "ib0", true]]
		and (.[0].steps | map(.step) == ["link", "group", "address", "rails", "errors", "manager", "speed", "mtu"])
		and (.[0].steps | all(.result == "ok"))'
	not grep Skipped < <(ipoibstat --check "$PEER")
}

says_what_needs_root()
{
	drop_privilege
	passes "$PEER" "Skipped address, errors, loss, manager, rails, speed: it needs root"
}

peer_has_a_duplicate()
{
	also_has h3 "$PEER/32"
	finds "$PEER: broken at address" "duplicate IP address" "$(port_guid h2)" "$(port_guid h3)"
}

this_node_has_a_duplicate()
{
	also_has h3 "${NET4}1/32"
	finds "this node (ib0): broken at address" "${NET4}1 is a duplicate IP address: GUID $(port_guid h3)"
}

this_node_has_an_ipv6_duplicate()
{
	put_for_now_on h1 net.ipv6.conf.ib0.accept_dad 1
	also_has h1 "${NET6}3/128"
	finds "${NET6}3 is a duplicate IP address"
}

packets_are_lost()
{
	defer fault_clear h2
	fault_loss h2 2
	finds "$PEER: broken at loss" "packet loss of 2.0%"
	# Host lists overlap, and the answers to one name's pings must not make up for another's.
	wait_for reports 1 "broken at loss" -- "$PEER" "$PEER" "$(port_guid h2)"
}

# trains_at HOST WIDTH SPEED TEXT...
trains_at()
{
	reaches h1 h2
	defer retrain "$1" none none
	retrain "${@:1:3}"
	finds "narrower or slower than both ends support" "not 4X EDR, 100 Gb/s" "${@:4}"
	ipoibstat --json --check "$PEER" >"$WORK/report" || :
	jq -e '.[0].steps[] | select(.step == "path") | .finding | contains("Gb/s") | not' "$WORK/report"
}

stated_rate_is_good_enough()
{
	defer retrain h1 none none
	retrain h1 none fdr
	wait_for reports 0 -- "$PEER" --expect rate=56
	exits 1 "expected rate=100 Gb/s, but" ipoibstat --check "$PEER" --expect rate=100
}

# errors_rise HOST TEXT
errors_rise()
{
	defer fault_clear "$1"
	fault_errors "$1" 20
	finds "$2" "are rising: symbol_error by"
	# Errors of the past are no fault.
	fault_errors "$1" 0
	passes "$PEER"
	fault_errors "$1" 1000000
	passes "$PEER" "these counters have stopped: symbol_error"
}

# In a namespace's own sysfs a port has no counters, so they are asked for through the fabric.
errors_rise_in_a_namespace()
{
	defer fault_clear h1
	fault_errors h1 20
	exits 1 "broken at errors" ip netns exec h1 "$HELPERS/ipoibstat" --check
}

rails_answer_each_other()
{
	local cure

	second_rail "${NET4}11/24"
	finds "this node (ib0): broken at rails" "ib1 answers for ${NET4}1, which ib0 has" \
		"1  rails, rails answer each other's ARP: this node (ib0)"
	# From outside, that cannot be told from a duplicate.
	exits 1 "or those are rails of one node" on h2 "$HELPERS/ipoibstat" --check "${NET4}1"
	cure=$(ipoibstat --check | grep -om1 'sysctl -w [^"]*' || :)
	defer on h1 sysctl -qw net.ipv4.conf.ib0.arp_{ignore,announce}=0
	on h1 sh -c "$cure"
	passes "$PEER"
	wait_for on h2 "$HELPERS/ipoibstat" --check "${NET4}1" "${NET4}11"
}

manager_has_died()
{
	local queries

	reaches h1 h2
	defer passes "$PEER"
	defer sm_start
	sm_stop
	finds "$PEER: ok" "this node (ib0): broken at manager" "the subnet manager has died"
	# Its host refuses at once, which must not make every node ask as fast as it can.
	queries=$(fabric_counter h1 sa_requests_sent)
	exits 1 "the subnet manager has died" ipoibstat --timeout 5 --check ib0
	expect "$(fabric_counter h1 sa_requests_sent) - $queries <= 20" "the queries"
	# Traffic still flows, so a scheduler's check that does not ask the fabric drains no node.
	ipoibstat --expect links=1
}

manager_is_silent()
{
	reaches h1 h2
	defer passes "$PEER"
	defer kill -CONT "$(<"$WORK/opensm.pid")"
	kill -STOP "$(<"$WORK/opensm.pid")"
	finds "the subnet manager has died"
}

group_caps_the_mtu()
{
	wait_for reports 0 "the broadcast group caps the MTU at 2044, and the port allows 4092" -- ib0
	[[ $DRIVER == ipoib_rs ]] || return 0
	passes "$PEER" "2044 bytes pass; the broadcast group caps the MTU, and the port allows 4092"
	defer ip_on h1 "link set ib0 mtu 1500" "link set ib0 mtu 2044"
	link_put h1 mtu 4092
	finds "broken at mtu" "the MTU was set to 4092, but the broadcast group caps it at 2044" "restart OpenSM"
	exits 1 "at which the broadcast group caps it" ipoibstat --expect mtu=4092
}

add_cases sound_node_passes_every_step says_what_needs_root peer_has_a_duplicate this_node_has_a_duplicate \
	this_node_has_an_ipv6_duplicate packets_are_lost
add_case own_link_is_narrow trains_at h1 1x none "this node (ib0): broken at speed" "at 1X EDR, 25 Gb/s"
add_case peers_link_is_slow trains_at h2 none fdr "$PEER: broken at speed" "at 4X FDR, 56 Gb/s"
add_case own_errors_rise errors_rise h1 "this node (ib0): broken at errors"
add_case peers_errors_rise errors_rise h2 "$PEER: broken at errors"
add_cases stated_rate_is_good_enough errors_rise_in_a_namespace rails_answer_each_other manager_has_died \
	manager_is_silent group_caps_the_mtu
run_cases "$@"
