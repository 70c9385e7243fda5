# SPDX-License-Identifier: GPL-2.0
#
# From the guest's lines to one object for each HCA and row, judged against its limit.

# "least" is a limit on the ratio to ib_ipoib, and "most" on our own figure. They guard against
# regression, so each lies further from its row's usual figure than runs differ.
def rows: {
	"tcp-datagram": {title: "TCP stream, datagram", unit: "Mb/s", least: 1.8},
	"tcp-connected": {title: "TCP stream, connected", unit: "Mb/s", least: 1.15},
	"udp-datagram": {title: "64-byte UDP, datagram", unit: "Mb/s", least: 1.05},
	"udp-connected": {title: "64-byte UDP, connected", unit: "Mb/s", least: 1.05},
	"rr-datagram": {title: "TCP_RR, datagram", unit: "/s", least: 1.1},
	"rr-connected": {title: "TCP_RR, connected", unit: "/s", least: 1.05},
	"big-datagram": {title: "BIG TCP, datagram", unit: "Mb/s"},
	"big-connected": {title: "BIG TCP, connected", unit: "Mb/s"},
	"memory": {title: "Idle child", unit: "KiB", cost: true, most: (1280 * $memory_factor)},
	"connection": {title: "Connection each way", unit: "KiB", cost: true, most: (6144 * $memory_factor)},
	"neighbours-10": {title: "Send, 10 neighbours", unit: "instructions", cost: true},
	"neighbours-10000": {title: "Send, 10,000 neighbours", unit: "instructions", cost: true},
	"verbs-2044": {title: "Verbs, MTU 2044", unit: "Mb/s", least: 1.9},
	"verbs-4092": {title: "Verbs, MTU 4092", unit: "Mb/s", least: 1.45},
	"verbs-ipv6": {title: "Verbs, MTU 2044, IPv6", unit: "Mb/s", least: 2.0},
	"verbs-connected": {title: "Verbs, connected", unit: "Mb/s", least: 1.1},
	"verbs-big": {title: "Verbs, connected, BIG TCP", unit: "Mb/s"},
	"hca-2044": {title: "Enhanced, MTU 2044", unit: "Mb/s"},
	"hca-4092": {title: "Enhanced, MTU 4092", unit: "Mb/s"},
	"best-2044": {title: "The best of each, MTU 2044", unit: "Mb/s", least: 1.0},
	"best-4092": {title: "The best of each, MTU 4092", unit: "Mb/s", least: 1.0},
	"enhanced-tcp": {title: "Enhanced, TCP", unit: "Mb/s", least: 0.85},
	"enhanced-udp": {title: "Enhanced, 64-byte UDP", unit: "Mb/s", least: 0.9},
	"queues-tcp": {title: "Verbs, connected TCP", unit: "Mb/s", least: 2.5},
	"queues-udp": {title: "Verbs, 64-byte UDP", unit: "Mb/s", least: 1.4}
} + ([{
	incast: {title: "16 senders", unit: "Mb/s"},
	nfsread: {title: "NFS read", unit: "Mb/s"},
	nfswrite: {title: "NFS write", unit: "Mb/s"},
	ipv6: {title: "TCP over IPv6", unit: "Mb/s"},
	latency: {title: "Request beside a stream", unit: "µs", cost: true}
} | to_entries[] | ("datagram", "connected") as $mode
	| .key += "-\($mode)" | .value.title += ", \($mode)"
	| .value.least = (if .key == "latency-connected" then 0.8 else 1.0 end)] | from_entries);

# How much dearer a packet may be among 10,000 neighbours than among 10.
def flat: 1.05;

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def figures:
	{median: (.samples | median), samples}
	+ if .counts then {per_packet: (.counts | (.ud_received + .rc_received) as $packets
		| {send_posts, recv_posts, completions, cq_events} | map_values(. / $packets))}
	else {} end;

# "low" and "high" set the worst sample of one against the best of the other.
def ratio($over; $under): {
	median: ($over.median / $under.median),
	low: (($over.samples | min) / ($under.samples | max)),
	high: (($over.samples | max) / ($under.samples | min))
};

def compare:
	.drivers as {ipoib_rs: $ours, ib_ipoib: $stock}
	| if $ours and $stock | not then .
	elif .cost then .ratio = ratio($stock; $ours)
	else .ratio = ratio($ours; $stock) end;

def limit_growth:
	(map(select(.row == "neighbours-10"))[0].drivers.ipoib_rs.median) as $few
	| map(if .row == "neighbours-10000" and $few then .most = ($few * flat | floor) end);

def judge:
	if .most and .drivers.ipoib_rs then .holds = (.drivers.ipoib_rs.median <= .most)
	elif .least and .ratio then .holds = (.ratio.median >= .least) end;

# ib_ipoib has no BIG TCP, so ours is set against its ordinary stream.
def without_big_tcp:
	{"tcp-datagram": "big-datagram", "tcp-connected": "big-connected", "verbs-connected": "verbs-big"}
		as $big
	| map(select(.row | IN($big[])) | [.hca, .row]) as $measured
	| map(select(.driver == "ib_ipoib" and .samples) | .row = $big[.row]
		| select([.hca, .row] | IN($measured[])));

# Each driver's fastest way at the partition's MTU, if all of its ways were measured.
def best:
	[("2044", "4092") as $mtu | ["verbs-\($mtu)", "hca-\($mtu)", "verbs-connected"] as $ways
		| map(select(.row | IN($ways[]))) | group_by(.driver)[] | select(length == ($ways | length))
		| max_by(.samples | median) | .row = "best-\($mtu)"];

(. + without_big_tcp + best) as $lines
| [("card", "plain", "offload", "virtual", "cluster", "connectx") as $hca
	| [rows | to_entries[] as {key: $row, value: $about}
		| $lines | map(select(.hca == $hca and .row == $row)) | select(length > 0)
		| {$hca, $row} + $about
			+ {drivers: (group_by(.driver) | map(add | {(.driver): figures}) | add)}
		| if $hca == "offload" and .least then .least = 1.0 end
		| compare]
	| limit_growth[] | judge]
