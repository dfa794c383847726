// Damages the headers of a small ELF file or of its interpreter, and executes the result. It runs only on Cloister.
#include "fuzz.h"
#include <elf.h>
#include <stddef.h>

#define FILES_PER_SEED 10
#define SEGMENTS 6
#define EXIT_CODE 42

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segments[SEGMENTS];
    char interpreter[16];
    char code[16];
    char data[2 * PAGE];
};

// A program that exits with EXIT_CODE, at `base` or, if that is 0, anywhere.
static struct image sound_image(uint64_t base, bool has_interpreter) {
    size_t code = offsetof(struct image, code), interpreter = offsetof(struct image, interpreter);
    return (struct image){
        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = base ? ET_EXEC : ET_DYN,
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_entry = base + code,
                   .e_phoff = sizeof(Elf64_Ehdr),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = SEGMENTS},
        .segments = {{PT_PHDR, PF_R, 64, base + 64, 0, SEGMENTS * 56, SEGMENTS * 56, 8},
                     {has_interpreter ? PT_INTERP : PT_NOTE, PF_R, interpreter, base + interpreter, 0, 16, 16, 1},
                     {PT_LOAD, PF_R | PF_X, 0, base, 0, PAGE, PAGE, PAGE},
                     {PT_LOAD, PF_R | PF_W, PAGE + 8, base + 2 * PAGE + 8, 0, 100, 3 * PAGE, PAGE},
                     {PT_GNU_EH_FRAME, PF_R, code, base + code, 0, 16, 16, 4},
                     {PT_GNU_STACK, PF_R | PF_W, 0, 0, 0, 0, 0, 16}},
        .interpreter = "./interpreter",
        // mov $EXIT_CODE, %edi; mov $231, %eax; syscall
        .code = {0xbf, EXIT_CODE, 0, 0, 0, 0xb8, 231, 0, 0, 0, 0x0f, 0x05},
    };
}

static uint64_t altered(uint64_t value) {
    switch (below(4)) {
    case 0: return edge();
    case 1: return value + edge();
    case 2: return value ^ 1UL << below(64);
    default: return below(8);
    }
}

static void damage(struct image *image, size_t *length) {
    Elf64_Ehdr *header = &image->header;
    Elf64_Phdr *segment = &ANY_OF(image->segments);
    uint64_t *wide[] = {&header->e_entry,   &header->e_phoff,   &header->e_shoff,  &segment->p_offset,
                        &segment->p_vaddr, &segment->p_filesz, &segment->p_memsz, &segment->p_align};
    uint16_t *narrow[] = {&header->e_type, &header->e_phentsize, &header->e_phnum, &header->e_shnum};
    uint64_t *wide_field = ANY_OF(wide);
    uint16_t *narrow_field = ANY_OF(narrow);
    size_t byte = below(offsetof(struct image, code));
    switch (below(12)) {
    case 0: *length = below(2) ? byte : below(sizeof *image); break;
    case 1: ((char *)image)[byte] = random_word(); break;
    case 2: *narrow_field = altered(*narrow_field); break;
    case 3: segment->p_type = below(2) ? PT_LOAD : below(8); break;
    case 4: segment->p_flags = below(8); break;
    case 5: *segment = ANY_OF(image->segments); break;
    default: *wide_field = altered(*wide_field);
    }
}

static int faults;

static void save(const char *path, struct image image, bool is_victim) {
    size_t length = sizeof image;
    for (int i = 0; is_victim && i < faults; i++) damage(&image, &length);
    unlink(path);
    int fd = MUST(open(path, O_WRONLY | O_CREAT | O_EXCL, 0755));
    REQUIRE(write(fd, &image, length) == (ssize_t)length);
    close(fd);
}

static void execute(void) {
    if (below(2)) MUST(chdir("/tmp"));
    bool has_interpreter = below(2), spare_the_program = has_interpreter && below(2);
    save("program", sound_image(below(2) ? 0x400000 : 0, has_interpreter), !spare_the_program);
    save("interpreter", sound_image(0, false), spare_the_program);
    ++*progress;
    execl("./program", "program", NULL);
}

static void try_seed(void) {
    for (int file = 0; file < FILES_PER_SEED; file++) {
        random_state = random_word();
        faults = file == 0 ? 0 : 1 + below(4);
        // A sound file is left to finish, however slow the machine.
        int status = run_watched(execute, faults == 0 ? LONG_MAX : PATIENCE);
        // The first file is sound, which shows that the others fail only through their damage.
        REQUIRE(faults > 0 || status == W_EXITCODE(EXIT_CODE, 0));
    }
}

ROLE(fuzz) { for_each_seed(try_seed); }
