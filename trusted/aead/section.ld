/* Gathers ring's assembly code in a section of its own, the only one of an image that may hold AVX instructions. */
SECTIONS { .aead : { *-elf.o(.text) } } INSERT AFTER .text;
