# SPDX-License-Identifier: GPL-2.0
#
# The main throughput ratios as an SVG bar chart.

include "format";

def width: 720;
def left: 190;
def pitch: 26;

def text($x; $y; $style): "<text x='\($x)' y='\($y)' \($style)>\(.)</text>";

def bar($y; $scale):
	(.ratio.median * $scale | round) as $length
	| (.title | text(left - 10; $y + 14; "text-anchor='end'")),
	"<rect x='\(left)' y='\($y)' width='\($length)' height='19' fill='#c8501e'/>",
	"<rect x='\(left)' y='\($y + 13)' width='\($scale)' height='6' fill='#8c959f'/>",
	("\(.ratio.median | fixed(2))×"
		| text(left + ([$length, $scale] | max) + 6; $y + 14; "font-weight='bold'"));

def key($x; $colour):
	"<rect x='\($x)' y='17' width='12' height='12' fill='\($colour)'/>", text($x + 17; 28; "");

map(select(.ratio and (.cost | not) and (.hca | IN("mlx5", "plain", "connectx"))))
| ((width - left - 70) / ([1, .[].ratio.median] | max) | floor) as $scale
| [by_hca | (.[0].hca | heading), .[]]
| (length * pitch + 56) as $height
| "<svg xmlns='http://www.w3.org/2000/svg' width='\(width)' height='\($height)'"
	+ " font-family='sans-serif' font-size='13' fill='#1f2328'>",
"<rect width='100%' height='100%' fill='#fff'/>",
("Work per instruction, relative to ib_ipoib" | text(16; 28; "font-size='16' font-weight='bold'")),
("ipoib_rs" | key(width - 190; "#c8501e")),
("ib_ipoib" | key(width - 100; "#8c959f")),
(to_entries[] | (.key * pitch + 44) as $y | .value
	| if type == "string" then text(16; $y + 16; "font-weight='bold'") else bar($y; $scale) end),
"</svg>"
