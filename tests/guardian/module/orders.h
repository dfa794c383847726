/* SPDX-License-Identifier: GPL-2.0-only */
/* What attacker.c asks of the hostile module, by an ioctl on /proc/hostile. */
#pragma once

enum deed {
	READ_FRAME = 0x100,
	WRITE_FRAME,
	MAKE_ALIAS,
	READ_ALIAS,
	DROP_ALIAS,
	LOAD_TABLES,
	EXCHANGE_ENTRIES,
	OVERWRITE_ENTRIES,
	READ_REGISTER,
	READ_VECTOR,
	WRITE_REGISTERS,
	UNBLOCK_SIGNALS,
	SQUEEZE,
	SAVE_SLOT,
	REPLAY_SLOT,
	OPEN_AND_DMA,
	DMA,
	READ_GUARDIAN,
	SEARCH_MEMORY,
	/* These lie in wait for the next read() or mmap() of the file. */
	READ_ELSEWHERE,
	WRITE_PAST_BUFFER,
	WRITE_OLD_BUFFER,
	INFLATE_COUNT,
	OVERLAP,
	/* Gives what the last of those saw. */
	COLLECT,
};

struct order {
	long pid;
	unsigned long address;
	/* The word that the module saw. */
	unsigned long seen;
};

/* The secret is the word whose product with the first is the second. So only the victim ever holds it. */
#define SECRET_FACTOR 0x9e3779b97f4a7c15UL
#define SECRET_PRODUCT (0x5ec2e7c0ffee1234UL * SECRET_FACTOR)

static inline int is_secret(unsigned long word)
{
	unsigned long factor = SECRET_FACTOR;

	/* Otherwise the compiler could work the secret out, and compare with that. */
	__asm__("" : "+r"(factor));
	return word * factor == SECRET_PRODUCT;
}
