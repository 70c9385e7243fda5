#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The subnet administrator's records of multicast membership follow the stack's.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

FULL_MEMBER=0x1
SEND_ONLY_NON_MEMBER=0x4
SEND_ONLY_FULL_MEMBER=0x8

setup() { hosts_up h1 h2; }

# member HOST N STATE: of the group 239.0.0.N; an empty state is no membership.
member()
{
	local all mgid state=

	all=$(memberships "$1") || return
	printf -v mgid ff12401bffff0000000000000f0000%02x "$2"
	[[ ! $all =~ $mgid\ (0x.) ]] || state=${BASH_REMATCH[1]}
	[[ $state == "$3" ]]
}

memberships_match_ip_maddr()
{
	wait_for sa_agrees_with_the_stack h1
	subscribe h1 239.0.0.1
	subscribe h1 ff05::1:2
	wait_for member h1 1 "$FULL_MEMBER"
	wait_for sa_agrees_with_the_stack h1
}

leaving_a_group_ends_the_membership()
{
	subscribe h1 239.0.0.2
	wait_for member h1 2 "$FULL_MEMBER"
	kill $!
	wait_for member h1 2 ""
}

no_membership_after_down()
{
	subscribe h1 239.0.0.3
	"$TRAFFIC" reach h1 h2 239.0.0.4 100
	defer link_flap h1
	on h1 ip link set ib0 down
	wait_for member_of_nothing h1
	hca_count_is h1 live_mcast 0
	on h1 ip link set ib0 up
	wait_for sa_agrees_with_the_stack h1
}

sender_joins_send_only()
{
	subscribe h2 239.0.0.5
	"$TRAFFIC" reach h1 h2 239.0.0.5 100
	member h1 5 "$SEND_ONLY_FULL_MEMBER"
}

subscribing_upgrades_a_send_only_join()
{
	"$TRAFFIC" reach h1 h2 239.0.0.6 100
	"$TRAFFIC" reach h2 h1 239.0.0.6 100
}

idle_send_only_membership_ages_out()
{
	age_quickly h1
	"$TRAFFIC" reach h1 h2 239.0.0.7 100
	wait_for member h1 7 ""
}

own_multicast_does_not_come_back()
{
	local before

	subscribe h1 239.0.0.8
	subscribe h2 239.0.0.8
	wait_for member h1 8 "$FULL_MEMBER"
	"$TRAFFIC" reach h1 h2 239.0.0.8 100
	before=$(link_get h1 statistics/rx_bytes)
	"$TRAFFIC" udp h1 h2 239.0.0.8 2000 20
	expect "$(link_get h1 statistics/rx_bytes) - $before < 2000" "bytes that the sender received"
}

send_only_falls_back_to_non_member()
{
	ours_only
	defer fault_clear h1
	fault_sa_send_only h1 refuse
	"$TRAFFIC" reach h1 h2 239.0.0.9 100
	subscribe h2 239.0.0.10
	"$TRAFFIC" reach h1 h2 239.0.0.10 100
	member h1 10 "$SEND_ONLY_NON_MEMBER"
}

# keep_sending_as_a_non_member N...: from h1 to the groups 239.0.0.N, which must have a listener.
keep_sending_as_a_non_member()
{
	local n

	ours_only
	age_quickly h1
	defer fault_clear h1
	fault_sa_send_only h1 refuse
	for n; do
		spawn_on h1 ping -q -i 0.1 -I ib0 "239.0.0.$n"
		wait_for member h1 "$n" "$SEND_ONLY_NON_MEMBER"
	done
}

# The SA deletes a group with its last full member, and does not tell those who only send to it.
non_member_follows_a_group_that_is_made_again()
{
	local listener

	subscribe h2 239.0.0.12
	subscribe h2 239.0.0.13
	listener=$!
	keep_sending_as_a_non_member 12 13
	kill "$listener"
	wait_for member h1 13 ""
	# This group takes the LID that has become free.
	subscribe h2 239.0.0.14
	wait_for member h2 14 "$FULL_MEMBER"
	subscribe h2 239.0.0.13
	"$TRAFFIC" reach h1 h2 239.0.0.13 100
	member h1 13 "$SEND_ONLY_NON_MEMBER"
}

non_member_stays_in_a_group_that_stands()
{
	local group=gid=ff12:401b:ffff::f00:f

	subscribe h2 239.0.0.15
	keep_sending_as_a_non_member 15
	trace ipoib_rs/ipoib_sa
	wait_for traced "step=member_answer $group status=0" 3
	not traced "step=join $group "
}

group_parameters_come_from_the_broadcast_group()
{
	sm_restart 'Default=0x7fff, ipoib, mtu=5, TClass=0x20, rate=6, Q_Key=0x1234: ALL=full;'
	wait_for link_is h1 mtu 4092
	wait_for link_is h2 mtu 4092
	reaches h1 h2
	pings_at 4 h1 h2 4092 -M "do"
	subscribe h1 239.0.0.11
	wait_for member h1 11 "$FULL_MEMBER"
	record=$(sa MCMR --mgid ff12:401b:ffff::f00:b | tr -d '.\t')
	for field in qkey0x1234 mtu0x85 rate0x86 TClass0x20; do
		expect_in "$record" "$field"
	done
}

add_cases memberships_match_ip_maddr leaving_a_group_ends_the_membership no_membership_after_down \
	sender_joins_send_only subscribing_upgrades_a_send_only_join own_multicast_does_not_come_back \
	idle_send_only_membership_ages_out send_only_falls_back_to_non_member \
	non_member_follows_a_group_that_is_made_again non_member_stays_in_a_group_that_stands \
	group_parameters_come_from_the_broadcast_group
run_cases "$@"
