#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each fault of softib does what it says, and stops when cleared. How a driver copes is tested
# elsewhere.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

setup()
{
	softib_only
	hosts_up h1 h2
}

# start MODE: h1 and h2 talk in that mode, and will have no fault after the case.
start()
{
	defer fault_clear_all
	set_mode "$1" h1 h2
	wait_for pings h1 "${NET4}2" -s 3000
}

# shellcheck disable=SC2120
is_lost() { not pings h1 "${NET4}2" -W 0.3 "$@"; }

arrives() { pings_at 4 h1 h2 100; }

# An echo request, which may or may not be answered.
probe() { is_lost || :; }

transfer() { transfers 4 h1 h2 8; }

# under_fault TRAFFIC COMMAND...: the command sets a fault, and the function TRAFFIC meets it.
under_fault()
{
	"${@:2}"
	"$1"
}

# stays HCA COUNTER COMMAND...: the command leaves a counter as it is.
stays()
{
	local before

	fabric_counter "$1" "$2" before
	"${@:3}"
	hca_count_is "$1" "$2" "$before"
}

sends_are_held()
{
	start datagram
	fault_hold_sends h1 rc
	arrives
	fault_hold_sends h1 "$(link_qpn h1)"
	stays h1 ud_sent is_lost
	rises h2 ud_received fault_hold_sends h1 none
}

send_completions_are_held()
{
	start datagram
	fault_hold_completions h1 ud
	rises h1 held_completions arrives
	rises h1 completions fault_hold_completions h1 none
}

send_completions_are_delayed()
{
	local limits=queues/tx-0/byte_queue_limits

	start datagram
	fault_hold_completions h1 all 200
	rises h1 held_completions arrives
	wait_for link_is h1 "$limits/inflight" 0
}

silence_holds_receives_too()
{
	start datagram
	fault_silence h2 all
	rises h2 held_completions is_lost
	rises h2 ud_sent fault_silence h2 none
}

held_completions_go_with_their_qp()
{
	start connected
	fault_silence h1 all
	is_lost
	on h1 ip link set ib0 down
	fault_clear h1
	on h1 ip link set ib0 up
	reaches h1 h2
}

an_event_is_lost()
{
	start datagram
	rises h2 lost_events under_fault probe fault_lose_events h2 1
	file_is "$FABRIC_CONFIG/h2/fault_lose_events" 0
	link_flap h2
}

handlers_run_in_hard_interrupts()
{
	start connected
	fault_hard_irq h1 1
	rises h2 hard_irq_events transfers 4 h1 h2 1
	fault_hard_irq h1 0
	stays h2 hard_irq_events arrives
}

the_nth_verb_fails()
{
	local rate=/sys/class/infiniband/h1/ports/1/rate

	start datagram
	fault_verb h1 query_port 2
	read -r _ <"$rate"
	not read -r _ <"$rate"
	read -r _ <"$rate"
	fault_verb h1 query_port
	not read -r _ <"$rate"
	not read -r _ <"$rate"
}

# chain_is_cut HCA send|recv
chain_is_cut()
{
	start datagram
	rises "$1" failed_posts under_fault transfer fault_verb "$1" "$2_chain" 1
	file_is "$FABRIC_CONFIG/$1/fault_verb" none
}

pkey_queries_are_slow()
{
	local start=${EPOCHREALTIME/./}

	defer fault_clear h1
	fault_slow_pkey h1 100000
	rises h1 pkey_queries read -r _ </sys/class/infiniband/h1/ports/1/pkeys/0
	expect "${EPOCHREALTIME/./} - $start >= 100000" microseconds
}

# a_send_fails MODE WHICH
a_send_fails()
{
	start "$1"
	rises h1 error_completions under_fault probe fault_send_error h1 "$2" 1
	file_is "$FABRIC_CONFIG/h1/port1/fault_send_error" none
	reaches h1 h2
}

# long_packets_are_dropped MODE
long_packets_are_dropped()
{
	start "$1"
	fault_drop_over h1 400
	pings_at 4 h1 h2 396
	rises h1 drop_fault is_lost -s $((397 - 28))
}

path_reply_is_held()
{
	start datagram
	fault_sa_path h1 hold
	link_flap h1
	rises h1 mads_held is_lost
	rises h1 mads_received fault_sa_path h1 pass
	reaches h1 h2
}

# strikes COUNTER HCA COMMAND...: with that fault, a fresh connection still comes about.
strikes()
{
	start connected
	"${@:3}"
	rises "$2" "$1" reconnect
}

reconnect()
{
	link_flap h1 h2
	wait_for pings h1 "${NET4}2" -s 60000 -M 'do'
}

connection_reply_is_refused()
{
	start connected
	fault_cm h1 rep refuse
	# So h2 has no QP that waits for an answer of its own.
	fault_cm h1 req refuse
	link_flap h1 h2
	rises h2 cm_reqs_received probe
	wait_for hca_count_is h2 live_rc_qp 0
}

one_group_is_singled_out()
{
	start datagram
	fault_sa_group h2 ff12:401b:ffff::f01:203
	fault_sa_join h2 drop
	stays h2 drop_fault "$TRAFFIC" reach h1 h2 239.1.2.4 100
	rises h2 drop_fault spawn "$TRAFFIC" join h2 239.1.2.3
}

bad_values_change_nothing()
{
	local setting file before

	for setting in fault_{verb={bogus,"any 0"},silence=1,slow_pkey_us=100001,lose_events=-1} \
		port1/fault_{sa_path=delay,cm_rtu=refuse,sa_group=fe80::1,drop_over=4097,corrupt="ud x"} \
		port1/pkey="128 1"; do
		file=$FABRIC_CONFIG/h1/${setting%=*}
		before=$(<"$file")
		not put "$file" "${setting#*=}" || fail "accepted: $setting"
		file_is "$file" "$before"
	done
}

add_cases sends_are_held send_completions_are_{held,delayed} silence_holds_receives_too \
	an_event_is_lost the_nth_verb_fails pkey_queries_are_slow path_reply_is_held \
	one_group_is_singled_out bad_values_change_nothing
add_case send_chain_is_cut chain_is_cut h1 send
add_case receive_chain_is_cut chain_is_cut h2 recv
add_case a_datagram_fails a_send_fails datagram ud
add_case long_datagrams_are_dropped long_packets_are_dropped datagram
add_case a_connected_send_fails a_send_fails connected rc
add_case long_connected_packets_are_dropped long_packets_are_dropped connected
add_case sa_replies_are_delayed strikes mads_held h1 fault_sa h1 delay 50
add_case sa_replies_are_duplicated strikes mads_duplicated h1 fault_sa h1 duplicate
add_case connection_requests_are_duplicated strikes mads_duplicated h2 fault_cm h2 req duplicate
add_case rtu_is_dropped strikes drop_fault h2 fault_cm h2 rtu drop
add_cases connection_reply_is_refused held_completions_go_with_their_qp \
	handlers_run_in_hard_interrupts
run_cases "$@"
