#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each cause of no carrier is named in sysfs, in one log line and by ipoibstat.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

setup()
{
	PARTITIONS='Default=0x7fff, ipoib: ALL=full; NoGroup=0x0002: ALL=full;'
	hosts_up h1
}

# explains LINK STATE REASON ADVICE
explains()
{
	local report

	wait_for file_is "$SYSFS/h1/class/net/$1/no_carrier_reason" "$3"
	wait_for logged ": $3"
	report=$(on h1 "$HELPERS/ipoibstat" "$1" || echo "exit status $?")
	expect_in "$report" "exit status 1"
	expect_in "$report" "$1: no carrier: $3"
	expect_in "$report" "$4"
	expect_in "$(on h1 "$HELPERS/ipoibstat" --json "$1" || true)" "\"state\": \"$2\""
	expect_eq "$(log_count ": $3")" 1 "the number of log lines"
}

has_no_reason() { wait_for has_carrier h1 && wait_for link_is h1 no_carrier_reason ""; }

replug()
{
	cable_pull h1
	wait_for link_is h1 carrier 0
	cable_plug h1 "$@"
	sm_reload "$PARTITIONS"
}

child_up()
{
	on h1 ip link add link ib0 name child up type ipoib pkey "$1"
	defer on h1 ip link del child
}

interface_down()
{
	ours_only
	defer has_no_reason
	defer on h1 ip link set ib0 up
	on h1 ip link set ib0 down
	link_is h1 no_carrier_reason "the interface is down"
	expect_in "$(on h1 "$HELPERS/ipoibstat" || true)" 'ip link set ib0 up'
}

cable_out()
{
	ours_only
	defer has_no_reason
	defer cable_plug h1
	cable_pull h1
	explains ib0 cable-out "the cable is out, or the link has not trained" "Check the cable"
}

no_subnet_manager()
{
	ours_only
	defer has_no_reason
	defer sm_start
	sm_stop
	cable_pull h1
	cable_plug h1
	explains ib0 no-subnet-manager "no subnet manager has activated the port" opensm
}

pkey_not_in_the_table()
{
	ours_only
	child_up 3
	explains child no-pkey "P_Key 0x8003 is not in the port's table" partitions.conf
}

guid_not_in_the_table()
{
	local address

	ours_only
	on h1 ip link add link ib0 name child type ipoib
	defer on h1 ip link del child
	address=$(<"$SYSFS/h1/class/net/child/address")
	on h1 ip link set child address "${address%:*}:ee" up
	address=$(port_guid h1)
	explains child no-guid "GUID ${address%??}ee is not in the port's table" "this GUID"
}

no_broadcast_group()
{
	ours_only
	child_up 2
	explains child no-broadcast-group \
		"partition 0x8002 has no broadcast group, or the SA does not admit this port to it" '"ipoib" flag'
}

group_mtu_above_the_ports()
{
	ours_only
	defer has_no_reason
	defer replug mtu=4096
	replug mtu=1024
	explains ib0 group-mtu "the group's MTU, 2048, is above the port's, 1024" mtu=
}

group_rate_above_the_ports()
{
	ours_only
	defer has_no_reason
	defer replug width=4x speed=edr
	replug width=1x speed=sdr
	explains ib0 group-rate "the group's rate, 10 Gb/s, is above the port's, 2.5 Gb/s" rate=
}

# join_fails drop|refuse STATE REASON ADVICE
join_fails()
{
	ours_only
	defer has_no_reason
	defer fault_clear h1
	on h1 ip link set ib0 down
	fault_sa_join h1 "$1"
	on h1 ip link set ib0 up
	explains ib0 "${@:2}"
}

add_cases interface_down cable_out no_subnet_manager pkey_not_in_the_table \
	guid_not_in_the_table no_broadcast_group
on_softib add_cases group_mtu_above_the_ports group_rate_above_the_ports
on_softib add_case sa_refuses join_fails refuse sa-refused "the SA refused" "manager's log"
on_softib add_case sa_does_not_answer join_fails drop sa-silent "the SA does not answer" sminfo
run_cases "$@"
