# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Drives softib through configfs and debugfs; Documentation/fabric.md lists every key and counter.
# HCA is the name of an RDMA device. PORT is HCA (its port 1) or HCA:NUMBER. A function that is
# refused returns non-zero. Only hca_add and hca_del fork.

FABRIC_CONFIG=/sys/kernel/config/softib
FABRIC_DEBUG=/sys/kernel/debug/softib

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
# link_layer=infiniband|ethernet warn_on_misuse=1|0 node_guid=GUID (port N has that GUID plus N).
hca_add() {
	local hca=$1 dir=$FABRIC_CONFIG/$1 setting
	shift
	mkdir "$dir" "$dir"/port{1,2} || return
	for setting in "$@" enable=1; do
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
# mtu=4096|256|512|1024|2048 cap_mask=auto|HEX cap_mask2=auto|HEX (these five take effect when the
# cable is next plugged in); local_port_info=1|0 (0 fails a direct process_mad Get of PortInfo).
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

# fault_rc_stall PORT 1|0: RC sends to this port neither complete nor fail until it is cleared.
fault_rc_stall() { port_set "$1" "fault_rc_stall=$2"; }

# fault_rc_empty PORT MS: for MS milliseconds, RC sends to this port get receiver-not-ready NAKs.
fault_rc_empty() { port_set "$1" "fault_rc_empty_ms=$2"; }

# fault_cm_req PORT drop|refuse|pass: the fate of connection requests that arrive at this port.
fault_cm_req() { port_set "$1" "fault_cm_req=$2"; }

# fault_sa_join PORT drop|refuse|pass: the fate of the multicast joins that this port sends.
fault_sa_join() { port_set "$1" "fault_sa_join=$2"; }

# fault_sa_send_only PORT drop|refuse|pass: the same for its send-only full-member joins alone.
fault_sa_send_only() { port_set "$1" "fault_sa_send_only=$2"; }

# fault_sa_path PORT drop|refuse|pass: the fate of the path queries that this port sends.
fault_sa_path() { port_set "$1" "fault_sa_path=$2"; }

# fault_clear PORT: ends every fault of the port.
fault_clear() {
	port_set "$1" fault_rc_{stall,empty_ms}=0 fault_{cm_req,sa_join,sa_send_only,sa_path}=pass
}

# inject_ud PORT QPN [HEX [LENGTH]]: a UD QP (QPN in decimal or with 0x) receives the bytes HEX,
# padded with zeros to LENGTH (at most 4096), with no GRH. HEX is - or absent for no bytes.
inject_ud() { port_set "$1" "inject=$2 ${3:--} ${4:-}"; }

# fabric_counter HCA NAME [VARIABLE]: prints a counter, or stores it in VARIABLE. Among them:
# send_posts send_wrs recv_posts recv_wrs completions error_completions cq_events ud_sent
# ud_received rc_sent rc_received rnr_naks_sent rnr_naks_received cm_reqs_received sa_joins_sent
# sa_paths_sent drop_{no_buffer,pkey,qkey,no_qp,no_route,mtu,link,fault}
# live_{pd,cq,ud_qp,rc_qp,srq,ah,mcast} live_objects (their sum; the MAD layer's own are left out).
fabric_counter() {
	local _name _value _lines
	mapfile -t _lines <"$FABRIC_DEBUG/$1/counters" || return
	for _name in "${_lines[@]}"; do
		[[ $_name == "$2 "* ]] || continue
		_value=${_name#* }
		if (($# > 2)); then printf -v "$3" %s "$_value"; else echo "$_value"; fi
		return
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
