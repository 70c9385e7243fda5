# SPDX-License-Identifier: GPL-2.0
#
# From the guest's lines to one object for each HCA and row, judged against its limit.

# "least" is a limit on the ratio to ib_ipoib, and "most" on our own figure. They guard against
# regression, so each lies further from its row's usual figure than runs differ.
def rows: {
	"tcp-datagram": {title: "TCP stream, datagram", unit: "Mb/s", least: 4.0},
	"tcp-connected": {title: "TCP stream, connected", unit: "Mb/s", least: 1.45},
	"standard-datagram": {title: "No bulk, datagram", unit: "Mb/s", least: 1.8},
	"standard-connected": {title: "No bulk, connected", unit: "Mb/s", least: 1.15},
	"udp-datagram": {title: "64-byte UDP, datagram", unit: "Mb/s", least: 1.05},
	"udp-connected": {title: "64-byte UDP, connected", unit: "Mb/s", least: 1.05},
	"rr-datagram": {title: "TCP_RR, datagram", unit: "/s", least: 1.1},
	"rr-connected": {title: "TCP_RR, connected", unit: "/s", least: 1.05},
	"big-datagram": {title: "BIG TCP, datagram", unit: "Mb/s"},
	"big-connected": {title: "BIG TCP, connected", unit: "Mb/s"},
	"memory": {title: "Idle child", unit: "KiB", cost: true, most: (1400 * $memory_factor)},
	"connection": {title: "Connection each way", unit: "KiB", cost: true, most: (6144 * $memory_factor)},
	"neighbours-10": {title: "Send, 10 neighbours", unit: "instructions", cost: true},
	"neighbours-10000": {title: "Send, 10,000 neighbours", unit: "instructions", cost: true},
	"verbs-2044": {title: "Verbs, MTU 2044", unit: "Mb/s", least: 1.9},
	"verbs-4092": {title: "Verbs, MTU 4092", unit: "Mb/s", least: 1.45},
	"verbs-ipv6": {title: "Verbs, MTU 2044, IPv6", unit: "Mb/s", least: 2.0},
	"verbs-connected": {title: "Verbs, connected", unit: "Mb/s", least: 1.1},
	"verbs-big": {title: "Verbs, connected, BIG TCP", unit: "Mb/s"},
	"busier-2044": {title: "Busier host, MTU 2044", unit: "Mb/s", least: 2.0},
	"sender-2044": {title: "Sender, MTU 2044", unit: "Mb/s", least: 0.85},
	"receiver-2044": {title: "Receiver, MTU 2044", unit: "Mb/s"},
	"busier-4092": {title: "Busier host, MTU 4092", unit: "Mb/s", least: 1.6},
	"sender-4092": {title: "Sender, MTU 4092", unit: "Mb/s", least: 0.85},
	"receiver-4092": {title: "Receiver, MTU 4092", unit: "Mb/s"},
	"mixed-sender": {title: "Sender, no bulk", unit: "Mb/s", least: 0.94},
	"mixed-receiver": {title: "Receiver, no bulk", unit: "Mb/s", least: 0.85},
	"nfsread-mlx5": {title: "NFS read", unit: "Mb/s", least: 1.1},
	"nfswrite-mlx5": {title: "NFS write", unit: "Mb/s", least: 1.1},
	"down-4000": {title: "Down with 4,000 peers", unit: "instructions", cost: true, least: 0.78},
	"ipoibstat-all": {title: "ipoibstat, 4,000 peers", unit: "instructions", cost: true, most: 100000000},
	"ipoibstat-json": {title: "ipoibstat, as JSON", unit: "instructions", cost: true, most: 100000000},
	"ipoibstat-one": {title: "ipoibstat, one of them", unit: "instructions", cost: true, most: 20000000},
	"enhanced-sender": {title: "Enhanced, from one peer", unit: "Mb/s", least: 1.3},
	"enhanced-senders": {title: "Enhanced, from four peers", unit: "Mb/s", least: 1.3},
	"enhanced-tcp": {title: "Enhanced, TCP", unit: "Mb/s", least: 1.1},
	"enhanced-udp": {title: "Enhanced, 64-byte UDP", unit: "Mb/s", least: 0.94},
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
	| .value.least = (if .key == "latency-connected" then 0.8 else 1.0 end)] | from_entries)
+ ([{
	udp512: "UDP, 512 bytes", udp1400: "UDP, 1,400 bytes", udp4000: "UDP, 4,000 bytes",
	udp8000: "UDP, 8,000 bytes", udp32000: "UDP, 32,000 bytes", gso: "UDP GSO", multicast: "Multicast",
	routedudp: "Forwarded UDP", routedtcp: "Forwarded TCP", write1k: "TCP, writes of 1 KiB",
	sendfile: "sendfile", zerocopy: "MSG_ZEROCOPY", exchange1k: "Exchanges of 1 KiB",
	exchange4k: "Exchanges of 4 KiB", exchange16k: "Exchanges of 16 KiB", exchange128k: "Exchanges of 128 KiB",
	connect: "A connection for each exchange"
} | to_entries[] | ("datagram", "connected", "mlx5") as $way | .key += "-\($way)" | .value = {
	title: (if $way == "mlx5" then .value else "\(.value), \($way)" end), unit: "instructions", cost: true,
	least: (if .key == "exchange16k-mlx5" then 1.15 elif $way == "mlx5" then 0.94 else 1.0 end)
}] | from_entries);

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

# ib_ipoib has neither BIG TCP nor a flag for bulk connections, so those rows take its ordinary stream.
def ordinary_streams:
	map(select(.driver == "ipoib_rs") | [.hca, .row]) as $measured
	| map(select(.driver == "ib_ipoib" and .samples)
		| .row = (.row | sub("^tcp"; "big", "standard"), sub("^verbs-connected"; "verbs-big")
			| select(test("big|standard")))
		| select([.hca, .row] | IN($measured[])));

(. + ordinary_streams) as $lines
| [("mlx5", "card", "plain", "offload", "virtual", "cluster", "sweep", "connectx") as $hca
	| [rows | to_entries[] as {key: $row, value: $about}
		| $lines | map(select(.hca == $hca and .row == $row)) | select(length > 0)
		| {$hca, $row} + $about
			+ {drivers: (group_by(.driver) | map(add | {(.driver): figures}) | add)}
		| if $hca == "offload" and .least then .least = 1.0 end
		| compare]
	| limit_growth[] | judge]
