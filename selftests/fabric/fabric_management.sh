#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# softib under OpenSM and the diagnostic tools, and its files in configfs.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

PORT=/sys/class/infiniband/h1/ports/1

setup()
{
	subnet_up
	hca_add h1 ports=2 node_guid=0002:C903:00a1:b2c0
	sm_start
	wait_for port_is_active h1:1
	wait_for port_is_active h1:2
}

# hca_for_now HCA [KEY=VALUE...]
hca_for_now()
{
	hca_add "$@"
	defer hca_del "$1"
}

# smp ARGUMENT...: smpquery from the subnet manager's port, with each field as NAME:VALUE.
smp() { smpquery --Ca sm --timeout 5000 "$@" | sed 's/:\.*/:/'; }

replug()
{
	cable_pull h1
	cable_plug h1 "$@"
}

ibstat_shows_the_port()
{
	expect_in "$(ibstat h1 2)" $'State: Active\nPhysical state: LinkUp\nRate: 100\n'
	expect_eq "$(ibstat -p h1)" $'0x0002c90300a1b2c1\n0x0002c90300a1b2c2'
}

ibnetdiscover_finds_every_link()
{
	local links

	links=$(ibnetdiscover --Ca h1 --Port 2 --timeout 5000 --ports)
	expect_eq "$(grep -c "^CA .* 4x EDR - SW .* - 'softib switch'" <<<"$links")" 3 links
}

smpquery_works_by_lid_and_by_directed_route()
{
	local lid=$(($(<"$PORT"/lid)))

	expect_in "$(smp nodedesc "$lid")" h1
	expect_in "$(smp --Direct nodeinfo 0,1,4)" $'PortGuid:0x0002c90300a1b2c2'
	expect_in "$(smp --Guid switchinfo 0x0200000000000100)" McastFdbCap:4096
	expect_error "failed" smp sl2vl "$lid"
}

saquery_finds_a_path()
{
	local path

	path=$(sa --src-to-dst "$(($(<"$PORT"/lid))):$(($(<"${PORT%1}2/lid")))")
	# 4096 bytes and 100 Gb/s, each with the selector "exactly".
	expect_in "${path//./}" $'mtu0x85\n\t\trate0x90'
}

# link_runs_at RATE KEY=VALUE...: the host and the port's agent agree on a link's rate.
link_runs_at()
{
	[[ $1 != *XDR* ]] || needs_linux 6.7 XDR
	defer replug width=4x speed=edr cap_mask=auto
	replug "${@:2}"
	expect_eq "$(<"$PORT"/rate)" "$1"
	expect_in "$(ibnetdiscover --Ca sm --timeout 5000)" "\"h1\" lid $(($(<"$PORT"/lid))) ${2#*=}${3#*=}"
}

settings_wait_for_a_replug()
{
	defer replug speed=edr mtu=4096
	port_set h1 speed=sdr mtu=1024
	expect_eq "$(<"$PORT"/rate)" "100 Gb/sec (4X EDR)"
	cable_pull h1
	expect_eq "$(<"$PORT"/state)" "1: DOWN"
	cable_plug h1
	wait_for file_is "$PORT"/state "4: ACTIVE"
	expect_eq "$(<"$PORT"/rate)" "10 Gb/sec (4X SDR)"
	expect_in "$(smp --Direct portinfo 0,1,3 1)" NeighborMTU:1024
}

switch_port_can_be_disabled()
{
	ibportstate --Ca sm --timeout 5000 --Direct 0,1 4 disable
	not port_is_active h1:2
	ibportstate --Ca sm --timeout 5000 --Direct 0,1 4 enable
	wait_for port_is_active h1:2
}

partitions_reach_the_pkey_table()
{
	defer sm_reload
	sm_reload "$PARTITIONS" "Blue=0x12: $(port_guid h1)=limited;"
	wait_for file_is "$PORT"/pkeys/1 0x0012
}

sweep_without_a_change_raises_no_event()
{
	local events mads

	hca_for_now h2
	wait_for port_is_active h2
	fabric_counter h2 port_events events
	fabric_counter h2 mads_received mads
	sm_reload
	# The sweep has ended when the HCA that came during it is active.
	wait_for hca_count_reaches h2 mads_received $((mads + 1))
	hca_for_now h3
	wait_for port_is_active h3
	hca_count_is h2 port_events "$events"
	port_reregister h2
	hca_count_is h2 port_events $((events + 1))
}

ethernet_hca_stays_off_the_switch()
{
	hca_for_now roce link_layer=Ethernet
	expect_eq "$(</sys/class/infiniband/roce/ports/1/link_layer)" Ethernet
	expect_eq "$(<"$FABRIC_CONFIG"/roce/port1/state)" down
}

hca_can_be_disabled_and_changed()
{
	hca_for_now h2
	expect_error "busy" put "$FABRIC_CONFIG"/h2/ports 2
	put "$FABRIC_CONFIG"/h2/enable no
	not test -e /sys/class/infiniband/h2
	printf 2 >"$FABRIC_CONFIG"/h2/ports
	put "$FABRIC_CONFIG"/h2/enable Y
	wait_for port_is_active h2:2
}

bad_values_change_nothing()
{
	local dir=$FABRIC_CONFIG/spare setting before

	mkdir "$dir" "$dir"/port1
	defer hca_del_unfinished "$dir"
	for setting in ports={0,3,-1,two,99999999999999999999} dma=none srq={2,10} max_sge={1,65} \
		node_guid={0,0x,xyz,0x10000000000000000} enable=maybe link_layer=' ' \
		port1/{width=3x,speed=fast,mtu=1500,cap_mask=0x100000000,cap_mask2=10000} \
		port1/{cable=in,fault_cm_req=1,fault_rc_empty_ms=-5,state=active} \
		port1/inject={,1\ 00,72\ 0,72\ zz,72\ 0000\ 1,72\ -\ 4097,72\ 00} port1/speed=$'\xff'; do
		before=$(<"$dir/${setting%%=*}")
		not put "$dir/${setting%%=*}" "${setting#*=}" || fail "took $setting"
		expect_eq "$(<"$dir/${setting%%=*}")" "$before" "${setting%%=*}"
	done
	put "$dir"/node_guid "$(port_guid h1)"
	expect_error "File exists" put "$dir"/enable 1
}

hca_del_unfinished() { rmdir "$1/port1" "$1"; }

bad_names_are_refused()
{
	expect_error "Invalid argument" mkdir "$FABRIC_CONFIG/ib%d"
	expect_error "too long" mkdir "$FABRIC_CONFIG/$(printf 'x%.0s' {1..64})"
	expect_error "Invalid argument" mkdir "$FABRIC_CONFIG"/h1/port3
}

seventeenth_hca_is_refused()
{
	mkdir "$FABRIC_CONFIG"/spare{3..15}
	defer rmdir "$FABRIC_CONFIG"/spare{3..15}
	hca_for_now last ports=2
	expect_error "No space left" mkdir "$FABRIC_CONFIG"/extra
	wait_for port_is_active last:2
}

hca_moves_to_a_namespace()
{
	rdma system set netns exclusive || skip "needs a system with one network namespace"
	# This is refused until the namespace has gone, which takes a moment.
	defer wait_for rdma system set netns shared
	hca_for_now h2
	namespace_add elsewhere
	rdma dev set h2 netns elsewhere
	expect_in "$(on elsewhere rdma dev)" h2
	not test -e /sys/class/infiniband/h2
	wait_for port_is_active h2
}

# The test plays the subnet manager: it reads the flag, and clears it after one more change.
link_change_during_a_sweep_is_kept()
{
	sm_stop
	defer wait_for port_is_active h1
	defer sm_start
	cable_pull h1
	expect_in "$(smp --Direct switchinfo 0,1)" StateChange:1
	cable_plug h1
	"$HELPERS/clear_change" sm
	expect_in "$(smp --Direct switchinfo 0,1)" StateChange:1
	"$HELPERS/clear_change" sm
	expect_in "$(smp --Direct switchinfo 0,1)" StateChange:0
}

add_cases ibstat_shows_the_port ibnetdiscover_finds_every_link \
	smpquery_works_by_lid_and_by_directed_route saquery_finds_a_path \
	partitions_reach_the_pkey_table sweep_without_a_change_raises_no_event \
	settings_wait_for_a_replug switch_port_can_be_disabled ethernet_hca_stays_off_the_switch \
	hca_can_be_disabled_and_changed bad_values_change_nothing bad_names_are_refused \
	seventeenth_hca_is_refused hca_moves_to_a_namespace link_change_during_a_sweep_is_kept
add_case link_runs_at_1x_ddr link_runs_at "5 Gb/sec (1X DDR)" width=1x speed=DDR
add_case link_runs_at_12x_fdr link_runs_at "168 Gb/sec (12X FDR)" width=12x speed=FDR
add_case link_runs_at_2x_hdr link_runs_at "100 Gb/sec (2X HDR)" width=2x speed=HDR
add_case link_runs_at_8x_ndr link_runs_at "800 Gb/sec (8X NDR)" width=8x speed=NDR
add_case link_runs_at_4x_xdr link_runs_at "800 Gb/sec (4X XDR)" width=4x speed=XDR
add_case extended_speed_needs_its_capability_bit \
	link_runs_at "40 Gb/sec (4X QDR)" width=4x speed=EDR cap_mask=0x02000800
run_cases "$@"
