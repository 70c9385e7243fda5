# SPDX-License-Identifier: GPL-2.0
#
# From the guest's lines to one object for each HCA and row, judged against the targets.

# "must" and "aim" are ratios to ib_ipoib, and "most" is a limit on our own figure.
def rows: {
	"tcp-datagram": {title: "TCP stream, datagram", unit: "Mb/s", must: 1.5, aim: 2.5},
	"tcp-connected": {title: "TCP stream, connected", unit: "Mb/s", must: 1.2, aim: 1.6},
	"udp-datagram": {title: "64-byte UDP, datagram", unit: "Mb/s", must: 1.1, aim: 1.3},
	"udp-connected": {title: "64-byte UDP, connected", unit: "Mb/s", must: 1.1, aim: 1.3},
	"rr-datagram": {title: "TCP_RR, datagram", unit: "/s", must: 1.0, aim: 1.15},
	"rr-connected": {title: "TCP_RR, connected", unit: "/s", must: 1.0, aim: 1.15},
	"memory": {title: "Idle child", unit: "KiB", cost: true, most: 2048},
	"neighbours-10": {title: "Send, 10 neighbours", unit: "instructions", cost: true},
	"neighbours-10000": {title: "Send, 10,000 neighbours", unit: "instructions", cost: true},
	"enhanced-tcp": {title: "Enhanced, TCP", unit: "Mb/s", must: 1.0, aim: 1.1},
	"enhanced-udp": {title: "Enhanced, 64-byte UDP", unit: "Mb/s", must: 1.0, aim: 1.1},
	"queues-tcp": {title: "Verbs, connected TCP", unit: "Mb/s", must: 2.5, aim: 4},
	"queues-udp": {title: "Verbs, 64-byte UDP", unit: "Mb/s", must: 2.5, aim: 4}
};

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
	elif .must and .ratio then .holds = (.ratio.median >= .must) end;

. as $lines
| [("plain", "offload", "connectx") as $hca
	| [rows | to_entries[] as {key: $row, value: $about}
		| $lines | map(select(.hca == $hca and .row == $row)) | select(length > 0)
		| {$hca, $row} + $about
			+ {drivers: (group_by(.driver) | map(add | {(.driver): figures}) | add)}
		| if $hca == "offload" and .must then .must = 1.0 | del(.aim) end
		| compare]
	| limit_growth[] | judge]
