// Files that are in no folder, under the calls that were made for those that are.
#include "test.h"
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

static int open_link(int fd, int flags) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return MUST(open(path, flags));
}

CASE(a_path_descriptor_keeps_no_pipe_open_and_makes_no_chain) {
    int ends[2];
    MUST(pipe(ends));
    int last = open_link(ends[1], O_PATH);
    for (int round = 0; round < 5000; round++) {
        int next = open_link(last, O_PATH);
        close(last);
        last = next;
    }
    close(ends[1]);
    char byte;
    EXPECT(read(ends[0], &byte, 1), 0);
    struct stat status;
    CHECK(fstat(last, &status) == 0 && S_ISFIFO(status.st_mode));
    OK(close(last));
}

CASE(a_lock_on_a_pipe_keeps_another_process_out) {
    int ends[2];
    MUST(pipe(ends));
    struct flock lock = {.l_type = F_WRLCK};
    OK(fcntl(ends[1], F_SETLK, &lock));
    EXITS(SPAWN(FAILS(fcntl(ends[1], F_SETLK, &lock), EAGAIN)), 0);
    close(dup(ends[1]));
    EXITS(SPAWN(OK(fcntl(ends[1], F_SETLK, &lock))), 0);
}

CASE(splice_survives_a_write_that_closes_its_own_pipe) {
    int ends[2], pair[2];
    MUST(pipe(ends) | socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &ends[1], sizeof(int));
    MUST(sendmsg(pair[0], &(struct msghdr){.msg_control = &control, .msg_controllen = sizeof control}, 0));
    MUST(write(ends[1], "x", 1));
    MUST(close(ends[1]) | close(pair[0]));
    FAILS(splice(ends[0], NULL, pair[1], NULL, 1, 0), ECONNREFUSED);
}

CASE(input_signals_need_the_right_to_signal) {
    if (geteuid() != 0) return say("skipped: only root can be two users");
    BLOCK(SIGIO);
    for (uid_t user = 0; user < 2; user++) {
        EXITS(SPAWN({
                  int ends[2];
                  MUST(setuid(user) | pipe(ends));
                  MUST(fcntl(ends[0], F_SETOWN, getppid()) | fcntl(ends[0], F_SETFL, O_ASYNC));
                  MUST(write(ends[1], "x", 1));
              }),
              0);
        CHECK(is_pending(SIGIO) == (user == 0));
        signal(SIGIO, SIG_IGN);
        signal(SIGIO, SIG_DFL);
    }
}

CASE(splice_refuses_what_holds_no_bytes) {
    int ends[2], counter = MUST(eventfd(0, 0));
    MUST(pipe(ends));
    FAILS(splice(MUST(open(".", O_RDONLY)), NULL, ends[1], NULL, 8, 0), EINVAL);
    FAILS(splice(counter, NULL, ends[1], NULL, 8, 0), EINVAL);
    FAILS(splice(ends[0], NULL, counter, NULL, 8, 0), EINVAL);
}
