// SPDX-License-Identifier: GPL-2.0
/*
 * The debug kernel's kernel/stacktrace.c: the original, with a quicker stack_trace_save().
 *
 * KASAN and kmemleak each record a stack trace at every allocation. The kernel's unwinder looks up
 * every return address, under a lock that lockdep checks if it is in a module, and that is over half
 * of what an emulated guest executes. This one only follows the frame pointers. The backtrace
 * of a warning or an oops still comes from the kernel's unwinder.
 */

#define stack_trace_save stack_trace_save_by_unwinder
#include "../source/kernel/stacktrace.c"
#undef stack_trace_save

/* What a frame pointer points to, on both x86-64 and arm64. */
struct saved_frame {
	const struct saved_frame *caller;
	unsigned long return_address;
};

unsigned int stack_trace_save(unsigned long *store, unsigned int size, unsigned int skip);

/*
 * The trace ends where the chain does not lead up the same stack. At the entry of an interrupt or
 * a system call, the kernel leaves a pointer that is null or odd.
 */
static __always_inline bool has_caller(const struct saved_frame *frame)
{
	unsigned long distance = (unsigned long)frame->caller - (unsigned long)frame;

	return distance && distance < THREAD_SIZE && IS_ALIGNED(distance, sizeof(long));
}

noinline __no_sanitize_address unsigned int stack_trace_save(unsigned long *store, unsigned int size,
							     unsigned int skip)
{
	const struct saved_frame *frame = __builtin_frame_address(0);
	unsigned int count = 0;

	for (; count < size && frame->return_address; frame = frame->caller) {
		if (skip)
			skip--;
		else
			store[count++] = frame->return_address;
		if (!has_caller(frame))
			break;
	}
	return count;
}
EXPORT_SYMBOL_GPL(stack_trace_save);
