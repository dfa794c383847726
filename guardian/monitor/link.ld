/* The monitor's memory starts with the page that the trusted boot fills in. Its first 2 MiB are read-only. */
ENTRY(start)
PHDRS { code PT_LOAD; data PT_LOAD; }
SECTIONS {
    . = 0x78001000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.*) }
    . = 0x78200000;
    .data : { *(.data .data.*) } :data
    .bss : ALIGN(16) { bss_start = .; *(.bss .bss.*) . = ALIGN(4096); }
    image_end = .;
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
