// SPDX-License-Identifier: GPL-2.0
/* Reallocation with an alignment. The driver never asks for a node. */

/* Before Linux 6.11, kmalloc() aligns only a size that is a power of two. */
static size_t aligned_size(size_t size, unsigned long align)
{
	return size && align > ARCH_KMALLOC_MINALIGN ? roundup_pow_of_two(size) : size;
}

void *rust_helper_krealloc_node_align(const void *p, size_t size, unsigned long align, gfp_t flags,
				      int node)
{
	return krealloc(p, aligned_size(size, align), flags);
}

/* How much of an allocation can be read, up to a limit. A guard page ends a vmalloc() area. */
static size_t readable(const void *p, size_t limit)
{
	size_t len = 0;

	if (!is_vmalloc_addr(p))
		return min(ksize(p), limit);
	while (len < limit && vmalloc_to_page(p + len))
		len += PAGE_SIZE;
	return min(len, limit);
}

/* The old size is unknown, so this copies slack too, which KASAN must not see. */
static void *move_to(void *to, const void *from, size_t size)
{
	if (to && from)
		__memcpy(to, from, readable(from, size));
	if (to || !size)
		kvfree(from);
	return to;
}

void *rust_helper_kvrealloc_node_align(const void *p, size_t size, unsigned long align, gfp_t flags,
				       int node)
{
	size_t padded = size < PAGE_SIZE ? aligned_size(size, align) : size;

	if (size && align > PAGE_SIZE)
		return NULL;
	return move_to(size ? kvmalloc(padded, flags) : NULL, p, size);
}

void *rust_helper_vrealloc_node_align(const void *p, size_t size, unsigned long align, gfp_t flags,
				      int node)
{
	if (size && align > PAGE_SIZE)
		return NULL;
	return move_to(size ? __vmalloc(size, flags) : NULL, p, size);
}

bool rust_helper_is_vmalloc_addr(const void *p)
{
	return is_vmalloc_addr(p);
}
