#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ipoibstat acts on every argument, and exits with 0 only if all that they name is well.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

setup()
{
	ours_only
	hosts_up h1 h2 h3
	name_host "${NET4}2" node2
	echo "${NET4}3 node3" >>/etc/hosts
}

# checks STATUS VERDICTS ARGUMENT...: each verdict is PEER=true or PEER=false.
checks()
{
	local reports status=0

	reports=$(ipoibstat --json "${@:3}") || status=$?
	expect_eq "$(jq -r 'map("\(.peer)=\(.ok)") | join(" ")' <<<"$reports")" "$2" "the result of ${*:3}"
	expect_eq "$status" "$1" "the exit status of ${*:3}"
}

# set_down INTERFACE: until clean-up.
set_down()
{
	defer wait_for running "$1" h1
	defer ip_on h1 "link set $1 up"
	ip_on h1 "link set $1 down"
}

checks_every_peer()
{
	reaches h1 h2
	reaches h1 h3
	checks 0 "node2=true node3=true" --check node2 node3
	defer reaches h1 h3
	defer cable_plug h3
	cable_pull h3
	checks 1 "node2=true node3=false" --timeout 3 --check node2 node3
	checks 1 "node2=true node3=false" --timeout 3 ib0 node3 --check node2
}

check_keeps_to_the_named_interfaces()
{
	child_add child 0xffff 1 h1
	wait_for running child h1
	checks 0 node2=true --check node2 ib0
	checks 0 node2=true --check node2 "$(hca_device h1)"
	checks 0 node2=true --check node2 "${NET4}1"
	checks 1 node2=false --check node2 child
	exits 3 'matches "lo"' ipoibstat --check node2 lo
}

unknown_name_stops_no_other_check()
{
	checks 3 "node2=true nosuch.invalid=false node3=true" --check node2,nosuch.invalid,node3
	checks 3 "node2=true nosuch.invalid=false" --check node2 nosuch.invalid
	exits 3 "node2 (${NET4}2): ok" ipoibstat --check nosuch.invalid,node2
}

named_interface_must_be_up()
{
	child_add child 0xffff 1 h1
	wait_for running child h1
	set_down child
	exits 1 "child: down" ipoibstat child
	exits 1 "child: down" ipoibstat ib0 child
	exits 1 "child: down" ipoibstat 10.1.0.1
	exits 1 "child: down" ipoibstat "$(hca_device h1)" child
	# A node may have interfaces that it does not use.
	exits 0 "child: down" ipoibstat
	exits 0 "child: down" ipoibstat "$(hca_device h1)"
}

some_interface_must_be_up()
{
	set_down ib0
	exits 1 "ib0: down" ipoibstat
	exits 1 "ib0: down" ipoibstat ib0
	exits 1 "ib0: down" ipoibstat "$(hca_device h1)"
}

# A subnet manager that starts has every port join again, and this one makes no broadcast group.
interface_must_be_in_its_broadcast_group()
{
	defer link_flap h1 h2 h3
	defer sm_restart
	sm_restart 'Default=0x7fff: ALL=full;'
	wait_for not ipoibstat ib0
	exits 1 "cannot rejoin the broadcast group" ipoibstat
}

named_peer_must_have_a_path()
{
	local address

	reaches h1 h2
	address=$(link_get h2 address)
	know_peer h1 "${NET4}77" "${address%:*:*}:77:77"
	exits 1 "peer statistics" ipoibstat "${NET4}77"
	exits 1 "peer statistics" ipoibstat ib0 node2 "${NET4}77"
	exits 0 "peer statistics" ipoibstat node2
	exits 0 "ib0: up" ipoibstat ib0
}

looks_up_every_address()
{
	reaches h1 h2
	reaches h1 h3
	exits 0 "$(port_guid h3)" ipoibstat --lookup "${NET4}2" "${NET4}3" ib0
	exits 3 "no such neighbour is known: ${NET4}88" ipoibstat --lookup "${NET4}2" "${NET4}88"
	exits 3 "$(port_guid h2)" ipoibstat --lookup "${NET4}88" "${NET4}2"
	exits 2 "neither an IP address nor a port GUID" ipoibstat --lookup "${NET4}2" node3
}

# refuses ARGUMENT...
refuses() { exits 2 "error: " on h1 timeout "$PATIENCE" "$HELPERS/ipoibstat" "$@"; }

refuses_an_option_of_another_action()
{
	refuses --check node2 --output "$WORK/report"
	refuses --check node2 --count 3
	refuses --check node2 --interval 3
	refuses --check node2 --statistics
	refuses --watch --count 1 --timeout 1
	refuses --watch --count 1 --statistics
	refuses --lookup "${NET4}2" --statistics
	refuses --prometheus --count 1
	refuses --completions bash --json
	refuses --completions bash ib0
}

refuses_a_count_of_no_intervals() { refuses --watch --interval 0 --count 1; }

metrics_replace_only_a_regular_file()
{
	mkfifo "$WORK/pipe"
	defer rm "$WORK/pipe"
	exits 4 "not a regular file" ipoibstat --prometheus --output "$WORK/pipe"
	test -p "$WORK/pipe"
}

add_cases checks_every_peer check_keeps_to_the_named_interfaces unknown_name_stops_no_other_check \
	named_interface_must_be_up some_interface_must_be_up named_peer_must_have_a_path \
	looks_up_every_address refuses_an_option_of_another_action refuses_a_count_of_no_intervals \
	metrics_replace_only_a_regular_file interface_must_be_in_its_broadcast_group
run_cases "$@"
