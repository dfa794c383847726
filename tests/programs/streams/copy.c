// sendfile, copy_file_range, splice, tee and vmsplice.
// also: tmp
#include "streams.h"

#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

static int file_with(const char *name, const char *text) {
    write_file(name, text, 0600);
    return MUST(open(name, O_RDWR));
}

CASE(sendfile_moves_one_offset_or_the_other) {
    int from = file_with("from", "abcdef"), to = file_with("to", "");
    off_t offset = 4;
    EXPECT(sendfile(to, from, &offset, 100), 2);
    EXPECT(offset, 6);
    EXPECT(sendfile(to, from, NULL, 3), 3);
    EXPECT(lseek(from, 0, SEEK_CUR), 3);
    EXPECT_STR(read_file("to"), "efabc");
    FAILS(sendfile(to, from, BAD, 1), EFAULT);
    FAILS(sendfile(to, from, &(off_t){-1}, 1), EINVAL);
    FAILS(sendfile(MUST(open("to", O_WRONLY | O_APPEND)), from, NULL, 1), EINVAL);
    FAILS(sendfile(MUST(open("to", O_RDONLY)), from, NULL, 1), EBADF);
    FAILS(sendfile(to, pipe_new(0).in, &offset, 1), ESPIPE);
}

CASE(sendfile_takes_only_what_fits) {
    int from = file_with("from", "");
    MUST(ftruncate(from, 1 << 20));
    struct pipe p = pipe_new(O_NONBLOCK);
    EXPECT(sendfile(p.out, from, NULL, 1 << 20), 65536);
    FAILS(sendfile(p.out, from, NULL, 1 << 20), EAGAIN);
    EXPECT(lseek(from, 0, SEEK_CUR), 65536);
    EXPECT(sendfile(file_with("to", ""), from, NULL, 1 << 20), (1 << 20) - 65536);
}

CASE(copy_file_range_wants_separate_parts_of_regular_files) {
    int from = file_with("from", "abcdef"), to = file_with("to", "......");
    off_t source = 1, target = 2;
    EXPECT(copy_file_range(from, &source, to, &target, 2, 0), 2);
    CHECK(source == 3 && target == 4);
    EXPECT(copy_file_range(from, NULL, to, NULL, 1, 0), 1);
    EXPECT_STR(read_file("to"), "a.bc..");
    EXPECT(copy_file_range(from, &(off_t){6}, to, NULL, 1, 0), 0);
    FAILS(copy_file_range(from, &source, from, &target, 2, 0), EINVAL);
    FAILS(copy_file_range(from, NULL, to, NULL, 1, 1), EINVAL);
    FAILS(copy_file_range(from, NULL, pipe_new(0).out, NULL, 1, 0), EINVAL);
    FAILS(copy_file_range(MUST(open(".", O_RDONLY)), NULL, to, NULL, 1, 0), EISDIR);
    FAILS(copy_file_range(from, NULL, MUST(open("to", O_WRONLY | O_APPEND)), NULL, 1, 0), EBADF);
}

CASE(splice_goes_through_pipes) {
    int from = file_with("from", "abcdef"), to = file_with("to", "");
    struct pipe a = pipe_new(0), b = pipe_new(0);
    off_t offset = 1;
    FAILS(splice(a.in, NULL, to, NULL, 9, SPLICE_F_NONBLOCK), EAGAIN);
    EXPECT(splice(from, &offset, a.out, NULL, 9, 0), 5);
    EXPECT(offset, 6);
    EXPECT(tee(a.in, b.out, 2, 0), 2);
    EXPECT(splice(a.in, NULL, b.out, NULL, 3, 0), 3);
    EXPECT(splice(b.in, NULL, to, NULL, 9, 0), 5);
    EXPECT_STR(read_file("to"), "bcbcd");
    EXPECT_STR(get(a.in), "ef");
    FAILS(splice(from, NULL, to, NULL, 1, 0), EINVAL);
    FAILS(splice(a.in, NULL, a.out, NULL, 1, 0), EINVAL);
    FAILS(splice(a.in, &offset, to, NULL, 1, 0), ESPIPE);
    FAILS(splice(a.out, NULL, to, NULL, 1, 0), EBADF);
    FAILS(tee(a.in, to, 1, 0), EINVAL);
}

CASE(splice_waits_for_input_and_sees_its_end) {
    struct pipe a = pipe_new(0), b = pipe_new(0);
    pid_t child = ONCE_BLOCKED(put(a.out, "late"));
    close(a.out);
    EXPECT(splice(a.in, NULL, b.out, NULL, 9, 0), 4);
    EXPECT(splice(a.in, NULL, b.out, NULL, 9, 0), 0);
    EXITS(child, 0);
    close(b.in);
    KILLED(SPAWN(splice(file_with("from", "x"), NULL, b.out, NULL, 1, 0)), SIGPIPE);
}

CASE(a_spliced_socket_may_carry_an_end_of_the_pipe) {
    int pair[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    struct pipe p = pipe_new(0);
    struct {
        struct cmsghdr header;
        int fd;
    } rights = {{.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}, p.in};
    struct iovec byte = {"x", 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    MUST(sendmsg(pair[0], &message, 0));
    close(p.in);
    // Whether the byte gets in before the reader goes is not specified. The call must return.
    signal(SIGPIPE, SIG_IGN);
    CHECK(splice(pair[1], NULL, p.out, NULL, 1, 0) == 1 || errno == EPIPE);
}

// not under the Guardian: vmsplice is not offered
CASE(vmsplice_goes_both_ways) {
    struct pipe p = pipe_new(0);
    char text[8] = "";
    EXPECT(vmsplice(p.out, (struct iovec[]){{"ab", 2}, {"c", 1}}, 2, 0), 3);
    EXPECT(vmsplice(p.in, &(struct iovec){text, 7}, 1, 0), 3);
    EXPECT_STR(text, "abc");
    FAILS(vmsplice(file_with("file", ""), &(struct iovec){text, 7}, 1, 0), EBADF);
}
