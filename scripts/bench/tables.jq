# SPDX-License-Identifier: GPL-2.0
#
# The results as Markdown tables, aligned for a terminal.

include "format";

def table:
	(transpose | map(map(length) | max)) as $widths
	| [.[0], ($widths | map("-" * .))] + .[1:]
	| .[] | [., $widths] | transpose | map(.[0] + (" " * (.[1] - (.[0] | length)) // ""))
	| "| \(join(" | ")) |";

def figure: if not then "" elif . < 100 then fixed(1) else round | tostring end;

def spread: if . then "\(.median | fixed(2)) (\(.low | fixed(2))-\(.high | fixed(2)))" else "" end;

def limit:
	if .most then "at most \(.most)" elif .least then .least | fixed(2) else "" end
	+ if .holds == false then " MISSED" else "" end;

def comparison:
	[["", "Unit", "ipoib_rs", "ib_ipoib", "veth", "Ratio (spread)", "Limit"]]
	+ map([.title, .unit, (.drivers["ipoib_rs", "ib_ipoib", "veth"].median | figure),
		(.ratio | spread), limit]);

def verbs:
	[["Per packet, ipoib_rs / ib_ipoib", "Send posts", "Receive posts", "Completions", "Events"]]
	+ map([.drivers["ipoib_rs", "ib_ipoib"].per_packet] as $both | select($both | any)
		| [.title, (("send_posts", "recv_posts", "completions", "cq_events") as $name
			| $both | map(.[$name] | if . then fixed(2) else "-" end) | join(" / "))]);

by_hca | "", "### \(.[0].hca | heading)", ((comparison, verbs) | select(length > 1) | "", table)
