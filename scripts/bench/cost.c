// SPDX-License-Identifier: GPL-2.0
/*
 * usage: cost SECONDS PROGRAM [ARGUMENT...]
 *
 * Prints the instructions of a guest with one CPU, from the start of a program
 * until so many seconds after its end. The program's own output is discarded.
 *
 * The clock would not do. It leaps to the next timer whenever the program
 * waits, as for a grace period or for a file of a busy host.
 */

#include "bench.h"

#include <sys/wait.h>

int main(int argc, char **argv)
{
	uint64_t before, after;
	int status;

	if (argc < 3)
		errx(2, "usage: cost SECONDS PROGRAM [ARGUMENT...]");
	read_instructions(&before, 1);
	if (!must(fork())) {
		must(dup2(must(open("/dev/null", O_WRONLY)), STDOUT_FILENO));
		must(execvp(argv[2], argv + 2));
	}
	must(wait(&status));
	if (status)
		errx(1, "%s failed", argv[2]);
	sleep(atoi(argv[1]));
	read_instructions(&after, 1);
	printf("%llu\n", (unsigned long long)(after - before));
	return 0;
}
