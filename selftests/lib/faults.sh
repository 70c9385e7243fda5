# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The catalogue of faults that the fault test, the soak and the table of
# recovery times share. A test sources this file in place of lib.sh.

# shellcheck source=selftests/lib/lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

FAULTS=()
declare -A FAULT_DURING FAULT_SIGN FAULT_COMMAND

# _fault NAME DURING SIGN COMMAND...
#
# DURING is what the fault strikes: "datagram" or "connected" traffic, an
# "open" or a "connect". SIGN shows that it did: an "outage", or a counter of
# the HCA that rises. In the command, @ is the host.
_fault()
{
	FAULTS+=("$1")
	FAULT_DURING[$1]=$2 FAULT_SIGN[$1]=$3 FAULT_COMMAND[$1]=${*:4}
}

_fault cable_out             datagram  outage            cable_pull @
_fault reregistration        datagram  sa_joins_sent     port_reregister @
_fault no_subnet_manager     open      outage            sm_stop
_fault ud_sends_held         datagram  outage            fault_hold_sends @ ud
_fault rc_sends_held         connected outage            fault_hold_sends @ rc
_fault completions_late      connected held_completions  fault_hold_completions @ all 200
_fault ud_completions_held   datagram  held_completions  fault_hold_completions @ ud
_fault rc_completions_held   connected held_completions  fault_hold_completions @ rc
_fault hca_silent            connected outage            fault_silence @ all
_fault ud_event_lost         datagram  lost_events       fault_lose_events @ 1
_fault rc_events_lost        connected lost_events       fault_lose_events @ 3
_fault hard_interrupts       connect   hard_irq_events   fault_hard_irq @ 1
_fault ud_send_errors        datagram  drop_fault        fault_send_error @ ud 3
_fault rc_send_error         connected drop_fault        fault_send_error @ rc 1
_fault ud_posts_fail         datagram  failed_verbs      fault_verb @ post_send
_fault rc_posts_fail         connected failed_verbs      fault_verb @ post_send
_fault send_chains_cut       datagram  failed_verbs      fault_verb @ send_chain
_fault large_posts_refused   datagram  failed_verbs      fault_refuse_over @ 400
_fault service_level_held    datagram  outage            fault_hold_sl @ 0
_fault receive_posts_fail    datagram  failed_verbs      fault_verb @ post_recv
_fault receive_chains_cut    datagram  failed_verbs      fault_verb @ recv_chain
_fault no_address_handles    open      failed_verbs      fault_verb @ create_ah
_fault no_multicast_attach   open      failed_verbs      fault_verb @ attach_mcast
_fault no_queue_pairs        connect   failed_verbs      fault_verb @ create_qp
_fault large_ud_packets_lost datagram  drop_fault        fault_drop_over @ 400
_fault large_rc_packets_lost connected drop_fault        fault_drop_over @ 400
_fault rc_receiver_stalled   connected outage            fault_rc_stall @ 1
_fault rc_receiver_empty     connected rnr_naks_sent     fault_rc_empty @ 60000
_fault joins_dropped         open      drop_fault        fault_sa_join @ drop
_fault joins_refused         open      outage            fault_sa_join @ refuse
_fault path_queries_dropped  open      drop_fault        fault_sa_path @ drop
_fault path_queries_refused  open      sa_paths_sent     fault_sa_path @ refuse
_fault sa_replies_lost       open      drop_fault        fault_sa @ lose
_fault sa_replies_late       open      mads_held         fault_sa @ delay 1500
_fault sa_replies_twice      open      mads_duplicated   fault_sa @ duplicate
_fault cm_requests_dropped   connect   drop_fault        fault_cm @ req drop
_fault cm_requests_refused   connect   cm_reqs_received  fault_cm @ req refuse
_fault cm_replies_dropped    connect   drop_fault        fault_cm @ rep drop
_fault cm_replies_refused    connect   cm_reqs_received  fault_cm @ rep refuse
_fault cm_rtu_dropped        connect   drop_fault        fault_cm @ rtu drop
_fault cm_messages_late      connect   mads_held         _fault_all_cm @ delay 1500
_fault cm_messages_twice     connect   mads_duplicated   _fault_all_cm @ duplicate

_fault_all_cm()
{
	local message

	for message in req rep rtu rej dreq drep; do
		fault_cm "$1" "$message" "${@:2}"
	done
}

# inflict FAULT HOST
inflict() { ${FAULT_COMMAND[$1]//@/$2}; }

# mend HOST...: ends every fault, and touches no interface.
mend()
{
	local host

	fault_clear_all
	for host; do
		file_is "$FABRIC_CONFIG/$host/port1/cable" 1 || cable_plug "$host"
	done
	[[ -s $WORK/opensm.pid ]] || sm_start
}

# strike FAULT: with UDP between h1 and h2, h1 gets the fault. Returns once it has had its effect.
strike()
{
	local during=${FAULT_DURING[$1]} sign=${FAULT_SIGN[$1]} before

	# This also ends the back-off of connections that earlier faults broke.
	set_mode datagram h1 h2
	[[ $during != connect* ]] || set_mode connected h1 h2
	flood_between h1 h2
	[[ $during != connected ]] || wait_for connected_both_ways h1 h2
	# With BULK the caller has a stream running, whose connection a change of mode has closed.
	((!BULK)) || { forget_bulk h1 && goes_in_bulk h1 20; }
	[[ $during == datagram || $during == connected ]] || link_down h1
	[[ $sign == outage ]] || fabric_counter h1 "$sign" before
	inflict "$1" h1
	link_up h1
	if [[ $sign == outage ]]; then
		wait_for not pings h2 "${NET4}1" -W 1
	else
		wait_for provoked "$sign" $((before + 1))
	fi
}

# provoked COUNTER VALUE
provoked()
{
	"$TRAFFIC" flood h1 "${NET4}255" 2000 4
	hca_count_reaches h1 "$@" && return
	# Only a segmented send is certain to make a chain. It may well not arrive.
	[[ $1 != failed_verbs ]] || timeout 5 "$TRAFFIC" gso h1 h2 "${NET4}2" 1000 4 || :
	hca_count_reaches h1 "$@"
}

# connected_both_ways HOST HOST: a ping goes by RC, and so does its answer.
connected_both_ways()
{
	local there back

	fabric_counter "$1" rc_received there && fabric_counter "$2" rc_received back &&
		pings "$1" "$NET4${2#h}" && hca_count_reaches "$1" rc_received $((there + 1)) &&
		hca_count_reaches "$2" rc_received $((back + 1))
}

# give_lid HOST LID: from an OpenSM that asks nobody to register again. Clean-up restarts it.
give_lid()
{
	local hca lid

	sm_stop
	for hca in "$FABRIC_CONFIG"/*; do
		hca=${hca##*/}
		if [[ $hca == "$1" ]]; then lid=$2; else lid=$(port_lid "$hca"); fi
		printf '%s %#06x %#06x\n\n' "$(port_guid "$hca")" "$lid" "$lid"
	done >"$WORK/guid2lid"
	echo 'no_clients_rereg TRUE' >"$WORK/quiet.conf"
	defer sm_restart
	SM_CONFIG=$WORK/quiet.conf sm_start
	wait_for file_is "/sys/class/infiniband/$1/ports/1/lid" "$2"
}

# link_up HOST, link_down HOST: without a fork, so that they can race.
link_up() { link_put "$1" flags 0x1003; }
link_down() { link_put "$1" flags 0x1002; }

# healthy FROM TO: waits until IPv4, IPv6, a full datagram and multicast all get through.
healthy()
{
	wait_for has_carrier "$@"
	wait_for pings "$1" "$NET4${2#h}" -s 2016
	wait_for pings "$2" "$NET6${1#h}"
	"$TRAFFIC" reach "$1" "$2" 239.0.0.1 100
}

# quick_stack: until clean-up, interfaces made from now on doubt a neighbour after two seconds.
# What a test then waits for is the driver, and not the stack's timers.
quick_stack()
{
	local family

	for family in /proc/sys/net/ipv{4,6}/neigh/default; do
		put_for_now "$family/base_reachable_time_ms" 2000
		put_for_now "$family/delay_first_probe_time" 1
	done
}

# stream FROM TO ADDRESS: checksummed TCP, whose process id is in $!. "stop" checks it.
stream()
{
	PATIENCE=$((PATIENCE * 4)) spawn "$TRAFFIC" tcp "$@" 0
	wait_for has_threads $! 2
}

has_threads() { [[ $(<"/proc/$1/status") == *Threads:?"$2"$'\n'* ]]; }

# patient_tcp HOST...: TCP retries for minutes, from Linux 6.15 every second, and has little to drain at the end.
patient_tcp()
{
	local host

	for host; do
		on "$host" sysctl -qe net.ipv4.tcp_{rto_max_ms=1000,retries2=255,wmem="4096 65536 131072"}
	done
}

# no_checksum_errors HOST...: TCP would hide a corrupt byte by sending it again.
no_checksum_errors()
{
	local host

	for host; do
		# shellcheck disable=SC2016
		expect_eq "$(on "$host" nstat -asz '*CsumErrors' |
			awk '/^(Tcp|Udp)/ { n += $2 } END { print n }')" 0 "the count of bad checksums on $host"
	done
}

# repeats QUICK: prints how often to repeat a race, which is ten times as often in a full run.
repeats() { echo $((FULL ? $1 * 10 : $1)); }

FAILSLAB=/sys/kernel/debug/failslab

# allow_slab_faults: until clean-up, failslab can strike kmalloc and packets. It must spare the
# caches of the kernel's checkers, which switch themselves off when an allocation fails. It spares
# TCP's heads too: see "Failing allocations under TCP" in Documentation/faults.md.
allow_slab_faults()
{
	local cache

	[[ -d $FAILSLAB ]] || skip "needs CONFIG_FAILSLAB"
	put_for_now $FAILSLAB/verbose 0
	put_for_now $FAILSLAB/times -1
	put_for_now $FAILSLAB/cache-filter Y
	for cache in /sys/kernel/slab/{kmalloc-,skbuff_}*/failslab; do
		[[ $cache == */skbuff_small_head/* ]] || put_for_now "$cache" 1
	done
}

# ended PID: the background job ends in time, and well. A task that hangs in the kernel ignores
# the signal of timeout(1).
ended()
{
	wait_for has_exited "$1"
	wait "$1"
}

# returns COMMAND...: it succeeds in time.
returns()
{
	"$@" &
	ended $!
}

# keep COMMAND...: repeats it in the background until "enough" or clean-up. It must not fail.
keep()
{
	: >"$WORK/keep"
	while [[ -e $WORK/keep ]]; do "$@"; done &
	_kept+=($!)
	defer enough
}

_kept=()

enough()
{
	local pid pids=("${_kept[@]}")

	_kept=()
	rm -f "$WORK/keep"
	for pid in "${pids[@]}"; do
		ended "$pid" || return
	done
}

# try COMMAND...: for one side of a race, which may lose.
try()
{
	"$@" 2>/dev/null || :
	pause 0.02
}

# reload_driver [PARAMETER...]: and takes the interfaces of all hosts again.
# shellcheck disable=SC2120
reload_driver()
{
	local host

	returns driver_unload "$DRIVER"
	expect_eq "$(fabric_live_objects)" 0 "live objects"
	driver_load "$DRIVER" "$@"
	for host in "$FABRIC_CONFIG"/h*; do
		host_attach "${host##*/}"
	done
}

# spray HOST peers|queue_pairs|groups COUNT [PEER]: one packet to each of that many destinations,
# which are ports that do not exist, QPs that the peer does not have, or groups with no listener.
spray()
{
	local address offset=17

	case $2 in
	peers) address=00:00:00:42:fe:80:00:00:00:00:00:00:02:00:00:00:00:10:00:00 ;;
	queue_pairs) address=$(link_get "$4" address) address=00:10:00:00${address:11} offset=1 ;;
	groups) address=00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:0f:10:00:00 ;;
	esac
	on "$1" "$HELPERS/spray" ib0 "${address//:/}" $offset "$3"
}
