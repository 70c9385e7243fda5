// SPDX-License-Identifier: GPL-2.0
/*
 * %pA must never reach the kernel. One without Rust lacks it, and one with Rust would hand our
 * arguments to another compiler's core. rust_fmt_argument() here is the module's own.
 */

#include <linux/netdevice.h>

#define LONGEST_LINE 512

char *rust_fmt_argument(char *buf, char *end, const void *args);

static int format_line(char *line, const void *args)
{
	return min_t(size_t, rust_fmt_argument(line, line + LONGEST_LINE, args) - line, LONGEST_LINE);
}

/* The crate's formats are a level, and then "%s: %pA" or "%pA". */
int rust_helper__printk(const char *format, ...)
{
	const char *module = NULL;
	char line[LONGEST_LINE];
	va_list args;
	int len;

	va_start(args, format);
	if (format[3] == 's')
		module = va_arg(args, const char *);
	len = format_line(line, va_arg(args, const void *));
	va_end(args);
	return printk("%c%c%s%s%.*s", format[0], format[1], module ?: "", module ? ": " : "", len, line);
}

void sys_netdev_log(const char *level, const struct net_device *dev, const void *args)
{
	char line[LONGEST_LINE];

	netdev_printk(level, dev, "%.*s\n", format_line(line, args), line);
}

void rust_helper_seq_printf(struct seq_file *m, const char *format, const void *args)
{
	char *buf;
	size_t room = seq_get_buf(m, &buf);
	size_t len = rust_fmt_argument(buf, buf + room, args) - buf;

	seq_commit(m, len < room ? len : -1);
}

/* Not every kernel exports errname(). The crate prints the number of an error that is not here. */
const char *rust_helper_errname(int err)
{
#define NAME(error) case error: return #error;
	switch (err) {
	NAME(EAGAIN) NAME(EBUSY) NAME(ECONNRESET) NAME(EDESTADDRREQ) NAME(EEXIST) NAME(EFAULT)
	NAME(EINTR) NAME(EINVAL) NAME(EIO) NAME(EMSGSIZE) NAME(ENAMETOOLONG) NAME(ENETDOWN)
	NAME(ENETRESET) NAME(ENOBUFS) NAME(ENODEV) NAME(ENOENT) NAME(ENOMEM) NAME(ENOSPC)
	NAME(ENOTCONN) NAME(ENOTUNIQ) NAME(EOPNOTSUPP) NAME(EOVERFLOW) NAME(EPERM) NAME(EPROTO)
	NAME(ERANGE) NAME(ETIMEDOUT) NAME(EXDEV)
	}
	return NULL;
}
