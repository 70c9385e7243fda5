# SPDX-License-Identifier: GPL-2.0
#
# What the tables and the chart share.

# A number with that many decimals.
def fixed($places):
	(. * pow(10; $places) | round | tostring) as $digits
	| ("0" * ($places + 1 - ($digits | length)) // "") + $digits
	| .[:-$places] + "." + .[-$places:];

def heading: {
	plain: "HCA without offloads",
	offload: "HCA with checksum and segmentation offload",
	virtual: "HCA with virtual DMA",
	cluster: "What clusters run, on an HCA without offloads",
	sweep: "Sizes and socket interfaces, on an HCA without offloads",
	mlx5: "Emulated ConnectX: default settings",
	card: "Emulated ConnectX: plain verbs, without bulk connections",
	connectx: "Emulated ConnectX: the busiest of four CPUs"
}[.];

# The results of each HCA, as an array apiece.
def by_hca: group_by(.hca as $hca | ["mlx5", "card", "plain", "offload", "virtual", "cluster", "sweep", "connectx"] | index($hca))[];
