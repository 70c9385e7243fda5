# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Drives softib through configfs and debugfs; Documentation/fabric.md lists every key and counter.
# HCA is the name of an RDMA device. PORT is HCA (its port 1) or HCA:NUMBER. A function that is
# refused returns non-zero. Only hca_add and hca_del fork.

FABRIC_CONFIG=/sys/kernel/config/softib
FABRIC_DEBUG=/sys/kernel/debug/softib

fabric_up() { modprobe -a ib_umad softib || skip "needs the softib and ib_umad modules"; }

# hca_device HCA: prints the name of its RDMA device.
hca_device() { echo "$1"; }

# Writes each KEY=VALUE to the file KEY in a directory.
_fabric_write() {
	local dir=$1 setting
	shift
	for setting; do
		echo "${setting#*=}" >"$dir/${setting%%=*}" || return
	done
}

# Splits PORT into the caller's variables hca and port.
_fabric_split() {
	hca=${1%%:*} port=1
	[[ $1 != *:* ]] || port=${1##*:}
}

# hca_add HCA [KEY=VALUE...]: plugs in an HCA with its cables in. A key of port_set applies to both
# ports. Its own keys, defaults first: ports=1|2 dma=real|virtual srq=1|0 max_srq_sge=32 max_sge=32
# link_layer=infiniband|ethernet warn_on_misuse=1|0 node_guid=GUID (port N has that GUID plus N),
# and, all off: checksum=1 checksum_needs_lso=1 tso=1 block_loopback=1 moderation=1 vfs=1..4
# enhanced=1 netdev_channels=1 flow_steering=1 send_queue_blocks=COUNT driver_id=mlx4.
# With enhanced=1 there is netdev_queues=4.
# A key that is written softib:KEY or connectx:KEY is left out on the other kind of HCA.
hca_add() {
	local hca=$1 dir=$FABRIC_CONFIG/$1 setting
	shift
	mkdir "$dir" "$dir"/port{1,2} || return
	for setting in "$@" enable=1; do
		[[ $setting != connectx:* ]] || continue
		setting=${setting#softib:}
		if [[ -e $dir/${setting%%=*} ]]; then
			_fabric_write "$dir" "$setting"
		else
			port_set "$hca:1" "$setting" && port_set "$hca:2" "$setting"
		fi || {
			hca_del "$hca"
			return 1
		}
	done
}

# hca_del HCA: unplugs an HCA, in use or not, and returns once every client has let go of it.
hca_del() {
	rmdir "$FABRIC_CONFIG/$1"/port{1,2} "$FABRIC_CONFIG/$1"
}

# hca_del_all: unplugs every HCA.
hca_del_all() {
	local dir
	for dir in "$FABRIC_CONFIG"/*/; do
		dir=${dir%/}
		[[ ! -d $dir ]] || hca_del "${dir##*/}" || return
	done
}

# port_set PORT KEY=VALUE...: width=4x|1x|2x|8x|12x speed=edr|sdr|ddr|qdr|fdr|hdr|ndr|xdr
# mtu=4096|256|512|1024|2048|10240 cap_mask=auto|HEX cap_mask2=auto|HEX (these five take effect when
# the cable is next plugged in); local_port_info=1|0 (0 fails a direct process_mad Get of PortInfo);
# verbs_speed=1|0 (0 leaves the speed out of ib_query_port); pkey_events=1|0 (0 hides changes of P_Keys);
# alias_guid=none|GUID (the second entry of the GID table); "pkey=INDEX KEY" (overwrites a P_Key).
port_set() {
	local hca port
	_fabric_split "$1"
	shift
	_fabric_write "$FABRIC_CONFIG/$hca/port$port" "$@"
}

# port_guid PORT: prints the port's GUID as 0x0123456789abcdef.
port_guid() {
	local hca port guid
	_fabric_split "$1"
	read -r guid <"$FABRIC_CONFIG/$hca/port$port/guid" && echo "$guid"
}

# port_is_active PORT: succeeds if the subnet manager has made the port ACTIVE.
port_is_active() {
	local hca port state
	_fabric_split "$1"
	read -r state <"$FABRIC_CONFIG/$hca/port$port/state" && [[ $state == active ]]
}

# cable_pull PORT: takes the link down. OpenSM ignores traps after ten in quick succession.
cable_pull() { port_set "$1" cable=0; }

# cable_plug PORT [KEY=VALUE...]: applies the settings of port_set, then brings the link to INIT.
cable_plug() { port_set "$@" cable=1; }

# port_reregister PORT: raises the client-reregister event.
port_reregister() { port_set "$1" reregister=1; }

# Faults. None but those named for the SA or the CM touches the MAD layer's QPs. WHICH picks QPs:
# ud, rc, all, one QPN (decimal or with 0x), or none, which ends the fault.

# hca_set HCA KEY=VALUE...: writes to the files of an HCA.
hca_set() { _fabric_write "$FABRIC_CONFIG/${1%%:*}" "${@:2}"; }

# fault_hold_sends PORT WHICH: sends stay in the HCA. They flush if their QP is put in error.
fault_hold_sends() { port_set "$1" "fault_hold_sends=$2"; }

# fault_hold_completions HCA WHICH [MS]: sends leave, but each one's completion, even a flush,
# reaches the CQ only after MS milliseconds, or when the fault ends. Counter: held_completions.
fault_hold_completions() { hca_set "$1" "fault_hold_completions=$2 ${3:-}"; }

# fault_silence HCA WHICH: no completion of either direction and no QP event until the fault ends.
fault_silence() { hca_set "$1" "fault_silence=$2"; }

# fault_lose_events HCA COUNT: the next COUNT completion events disarm their CQ but call no handler.
# To lose the one at ring-full, hold completions, fill the ring, call this and end the hold.
# Counter: lost_events.
fault_lose_events() { hca_set "$1" "fault_lose_events=$2"; }

# fault_hard_irq HCA 1|0: while any HCA has this, every handler is called in a hard interrupt.
# Counter: hard_irq_events.
fault_hard_irq() { hca_set "$1" "fault_hard_irq=$2"; }

# fault_verb HCA VERB [N]: the Nth call of VERB from now fails, or every call. VERB is one of
#   alloc_pd create_cq modify_cq create_srq create_qp modify_qp query_qp create_ah attach_mcast
#   query_port post_send post_recv (on an SRQ too), or any, which counts all of those together;
#   detach_mcast query_pkey query_gid;
#   send_chain recv_chain: a post of two or more requests takes only the first half;
#   none.
# The counter failed_verbs rises with each failure, which ends a loop over N when it stays put.
fault_verb() { hca_set "$1" "fault_verb=$2 ${3:-}"; }

# fault_slow_pkey HCA MICROSECONDS: each P_Key query sleeps (at most 100000). Counter: pkey_queries.
fault_slow_pkey() { hca_set "$1" "fault_slow_pkey_us=$2"; }

# fault_refuse_over HCA BYTES: the post of a longer datagram fails with EINVAL, and the QP stays
# healthy; 0 ends it. Counter: failed_verbs.
fault_refuse_over() { hca_set "$1" "fault_refuse_over=$2"; }

# fault_hold_reset HCA 1|0: the reset of a UD QP sleeps until the fault ends. Counter: held_resets.
fault_hold_reset() { hca_set "$1" "fault_hold_reset=$2"; }

# fault_hold_sl PORT SL|none: datagrams with that service level stay in the HCA, and later ones
# with another leave and complete before them. Counter: overtakes.
fault_hold_sl() { port_set "$1" "fault_hold_sl=$2"; }

# fault_send_error PORT WHICH [COUNT]: the next COUNT sends, or all, complete with an error, which
# moves a UD QP to SQE and an RC QP to the error state. Counter: drop_fault.
fault_send_error() { port_set "$1" "fault_send_error=$2 ${3:-}"; }

# fault_drop_over PORT BYTES: packets that this port sends with a longer payload are lost; 0 ends it.
fault_drop_over() { port_set "$1" "fault_drop_over=$2"; }

# fault_link PORT WIDTH|none SPEED|none: the link trains so when its cable is next plugged in, though
# both ends support more.
fault_link() { port_set "$1" "fault_width=$2" "fault_speed=$3"; }

# fault_loss PORT PERCENT: that share of the datagrams that this port sends is lost.
fault_loss() { port_set "$1" "fault_loss=$2"; }

# fault_errors PORT COUNT: the port's counter of symbol errors rises by that much each second.
fault_errors() { port_set "$1" "fault_errors=$2"; }

# fault_corrupt PORT WHICH [COUNT]: the next COUNT messages of 256 bytes or more that this port
# sends, or all, have their last byte changed after any checksum is made. Counter: corrupted.
fault_corrupt() { port_set "$1" "fault_corrupt=$2 ${3:-}"; }

# fault_rc_stall PORT 1|0: RC sends to this port neither complete nor fail until it is cleared.
fault_rc_stall() { port_set "$1" "fault_rc_stall=$2"; }

# fault_rc_empty PORT MS: for MS milliseconds, RC sends to this port get receiver-not-ready NAKs.
fault_rc_empty() { port_set "$1" "fault_rc_empty_ms=$2"; }

# FATE is pass, drop, refuse, lose, duplicate, hold (until the fate changes) or "delay MS". For the
# SA, drop and refuse strike the request, and the others its reply. For the CM, lose is drop.
# Counters: drop_fault, mads_held, mads_duplicated.

# fault_sa_join PORT FATE: the multicast joins that this port sends.
fault_sa_join() { port_set "$1" "fault_sa_join=${*:2}"; }

# fault_sa_send_only PORT FATE: its send-only full-member joins alone.
fault_sa_send_only() { port_set "$1" "fault_sa_send_only=${*:2}"; }

# fault_sa_leave PORT FATE: the multicast leaves that this port sends.
fault_sa_leave() { port_set "$1" "fault_sa_leave=${*:2}"; }

# fault_sa_group PORT MGID|all: limits those three to one group, written as saquery or "ip maddr"
# shows it. Set this first.
fault_sa_group() { port_set "$1" "fault_sa_group=$2"; }

# fault_sa_path PORT FATE: the path queries that this port sends.
fault_sa_path() { port_set "$1" "fault_sa_path=${*:2}"; }

# fault_fail_path_send PORT 1|0 [MS]: a path query leaves, but its send completes, with an error,
# only after MS milliseconds or when any fault next changes. Until then QP1 sends nothing.
fault_fail_path_send() { port_set "$1" "fault_fail_path_send=$2 ${3:-}"; }

# fault_sa PORT FATE: its joins, leaves and path queries.
fault_sa() { port_set "$1" fault_sa_{join,leave,path}="${*:2}"; }

# fault_cm PORT req|rep|rtu|rej|dreq|drep FATE: those CM messages, as they arrive at this port. Only
# req and rep can be refused.
fault_cm() { port_set "$1" "fault_cm_$2=${*:3}"; }

# fault_cm_req PORT FATE: the connection requests that arrive at this port.
fault_cm_req() { fault_cm "$1" req "${@:2}"; }

# fault_clear PORT: ends every fault of the port and of its HCA, and releases what they held.
fault_clear() { hca_set "$1" fault_clear=1 && port_set "$1" fault_clear=1; }

# fault_clear_all: the same for every port in the fabric.
fault_clear_all() {
	local dir
	for dir in "$FABRIC_CONFIG"/*/; do
		dir=${dir%/}
		[[ ! -d $dir ]] || { fault_clear "${dir##*/}:1" && fault_clear "${dir##*/}:2"; } || return
	done
}

# inject_ud PORT QPN [HEX [LENGTH]]: a UD or RC QP (QPN in decimal or with 0x) receives the bytes HEX,
# padded with zeros to LENGTH (at most 10240), with no GRH. HEX is - or absent for no bytes.
inject_ud() { port_set "$1" "inject=$2 ${3:--} ${4:-}"; }

# fabric_counter HCA NAME [VARIABLE]: prints a counter, or stores it in VARIABLE. Among them:
# send_posts send_wrs recv_posts recv_wrs completions error_completions cq_events ud_sent
# ud_received rc_sent rc_received rnr_naks_sent rnr_naks_received cm_reqs_received sa_joins_sent
# sa_paths_sent drop_{no_buffer,pkey,qkey,no_qp,no_route,mtu,link,fault}
# live_{pd,cq,ud_qp,rc_qp,srq,ah,netdev,mcast} live_objects (their sum; the MAD layer's own are left out).
fabric_counter() {
	local _name _value _lines
	mapfile -t _lines <"$FABRIC_DEBUG/$1/counters" || return
	for _name in "${_lines[@]}"; do
		[[ $_name == "$2 "* ]] || continue
		_value=${_name#* }
		if (($# > 2)); then printf -v "$3" %s "$_value"; else echo "$_value"; fi
		return 0
	done
	echo "fabric_counter: $1 has no counter $2" >&2
	return 1
}

# fabric_live_objects [HCA...]: prints how many verbs objects exist on these HCAs, or on all. Those
# of the MAD layer are left out, so it is 0 when no IPoIB driver is loaded.
# shellcheck disable=SC2120
fabric_live_objects() {
	local hca count total=0
	(($#)) || set -- "$FABRIC_DEBUG"/*
	for hca; do
		[[ $hca != "$FABRIC_DEBUG/*" ]] || continue
		fabric_counter "${hca##*/}" live_objects count || return
		total=$((total + count))
	done
	echo "$total"
}
