# SPDX-License-Identifier: GPL-2.0
#
# From profile.c's lines, largest first, to each function's share and each part's.

# A library function counts for its main caller: softib alone moves data with memmove.
function part_of(name, module)
{
	if (module ~ /ipoib/)
		return "driver"
	if (module ~ /softib/ || name ~ /^(__pi_)?_*memmove$/)
		return "fabric"
	if (module ~ /mlx5/)
		return "mlx5"
	return name == "csum_partial" ? "checksums" : "stack"
}

{
	count[NR] = $1
	name[NR] = $2 " " $3
	parts[part_of($2, $3)] += $1
	total += $1
}

END {
	for (i = 1; i <= NR && count[i] >= total / 1000; i++)
		printf "%9.2f%%  %s\n", 100 * count[i] / total, name[i]
	printf "%.2f million instructions:", total / 1e6
	for (i = 1; i <= split("driver checksums stack fabric mlx5", order); i++)
		printf " %s %.1f%%", order[i], 100 * parts[order[i]] / total
	print ""
}
